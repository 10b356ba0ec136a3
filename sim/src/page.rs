//! A parsed /metrics page.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Sample {
    /// Returns a label's value, which is empty if the label is absent, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
        let mut labels = BTreeMap::new();
        while let Some((label, after)) = rest.split_once("=\"") {
            let (mut text, mut characters) = (String::new(), after.chars());
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => text
                        .push(characters.next().map(|next| if next == 'n' { '\n' } else { next })?),
                    plain => text.push(plain),
                }
            }
            labels.insert(label.trim_start_matches(',').to_owned(), text);
            rest = characters.as_str();
        }
        (rest == "}").then_some(Self { name: name.to_owned(), labels, value: value.parse().ok()? })
    }
}

#[derive(Debug)]
pub struct Page {
    pub text: String,
    pub samples: Vec<Sample>,
}

impl Page {
    /// Parses a page. Like Prometheus, it refuses a series that appears twice.
    pub fn parse(text: String) -> Result<Self> {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let samples =
            lines.map(|line| Sample::parse(line).with_context(|| format!("bad line {line:?}")));
        let samples = samples.collect::<Result<Vec<_>>>()?;
        let mut seen = std::collections::BTreeSet::new();
        for sample in &samples {
            ensure!(seen.insert((&sample.name, &sample.labels)), "{sample:?} appears twice");
        }
        Ok(Self { text, samples })
    }

    /// A selector is a metric name and then `label=value` words, with spaces between. It panics
    /// if the metrics reference lacks the name or a label.
    pub fn select(&self, selector: &str) -> Vec<&Sample> {
        let (name, labels) = parse_selector(selector)
            .unwrap_or_else(|error| panic!("the selector {selector:?} is wrong: {error}"));
        let matches = |sample: &&Sample| {
            sample.name == name && labels.iter().all(|(label, value)| sample.label(label) == *value)
        };
        self.samples.iter().filter(matches).collect()
    }

    /// Sums the series that a selector matches. Returns `None` if there are none.
    pub fn sum(&self, selector: &str) -> Option<f64> {
        self.select(selector).iter().map(|sample| sample.value).reduce(|sum, value| sum + value)
    }

    /// Fails, with the metric's series and the agent's own, unless the matching series sum to `expected`.
    pub fn expect(&self, selector: &str, expected: impl Into<Option<f64>>) -> Result<()> {
        let (found, expected) = (self.sum(selector), expected.into());
        let samples = || {
            let name = selector.split(' ').next().unwrap_or_default();
            let is_relevant = |line: &&str| {
                line.starts_with(name) || (line.starts_with("warpwatch_") && !line.ends_with(" 0"))
            };
            self.text.lines().filter(is_relevant).take(100).collect::<Vec<_>>()
        };
        ensure!(
            found == expected,
            "{}\n\n{selector} is {found:?}, not {expected:?}",
            samples().join("\n")
        );
        Ok(())
    }
}

fn parse_selector(selector: &str) -> Result<(&str, Vec<(&str, &str)>)> {
    let mut words = selector.split_whitespace();
    let name = words.next().context("it is empty")?;
    let labels = words.map(|word| word.split_once('=').context("a label has no ="));
    let labels = labels.collect::<Result<Vec<_>>>()?;
    crate::reference::check(name, &labels)?;
    Ok((name, labels))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_that_could_match_nothing_is_refused() {
        for right in ["gpu_up uuid=a", "gpu_workload_memcpy_size_bytes_bucket le=1", "custom_a b=c"]
        {
            assert!(parse_selector(right).is_ok(), "{right}");
        }
        for wrong in [
            "gpu_process_kernel_launch_total",
            "gup_up",
            "gpu_up uid=a",
            "gpu_up uuid",
            "gpu_up le=1",
            "gpu_up_count",
            "gpu_workload_memcpy_size_bytes",
        ] {
            assert!(parse_selector(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    #[should_panic = "the reference has no gpu_upp"]
    fn a_misspelt_name_does_not_pass_for_an_absent_series() {
        let _ = Page { text: String::new(), samples: Vec::new() }.expect("gpu_upp", None);
    }
}
