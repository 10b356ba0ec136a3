//! Reads the commands and outputs that a page of the manual shows, and compares them with a run.
//!
//! A transcript is a fenced block marked `console`. Each command is one line that starts with `$ `,
//! and its output follows. An output that ends with the line `…` shows only its first paragraphs.
//! A comment `<!-- varies: PATTERN -->` names the page's lines that depend on the machine.

use std::ops::Range;

use anyhow::{Context as _, Result, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex::Regex;

const PROMPT: &str = "$ ";
const ELLIPSIS: &str = "…\n";
/// What differs from run to run: the demo's folder, hashes, bars, and numbers with their units. The
/// number of a rank, a GPU, a job, an Xid or an exit status is the answer, so it is kept.
const FIGURE: &str = r"(?x)
    (?<kept> \b(ranks?|GPU|job|Xid|status)\ [0-9]+ )
    | /\S*/demo-\w+
    | \b[0-9a-f]{16}\b
    | \ \#+$
    | [~+-]?[0-9][0-9.e+-]* ( \ ?(ns|µs|ms|s|min|h|k|M|[KMGT]iB|B|k?Wh)\b )?";

/// One command on a page.
pub struct Step {
    pub command: String,
    /// Where its output is in the page.
    output: Range<usize>,
}

pub struct Transcript<'a> {
    page: &'a str,
    pub steps: Vec<Step>,
    varying_lines: Option<Regex>,
}

impl<'a> Transcript<'a> {
    pub fn of(page: &'a str) -> Result<Self> {
        let mut steps: Vec<Step> = Vec::new();
        for block in console_blocks(page) {
            ensure!(page[block.clone()].starts_with(PROMPT), "a console block has no command");
            let mut offset = block.start;
            for line in page[block].split_inclusive('\n') {
                offset += line.len();
                if let Some(command) = line.strip_prefix(PROMPT) {
                    steps.push(Step { command: command.trim().to_owned(), output: offset..offset });
                } else if let Some(step) = steps.last_mut() {
                    step.output.end = offset;
                }
            }
        }
        let pattern =
            page.split_once("<!-- varies: ").and_then(|(_, rest)| rest.split_once(" -->"));
        let varying_lines = pattern.map(|(pattern, _)| Regex::new(pattern)).transpose()?;
        Ok(Self { page, steps, varying_lines })
    }

    /// The demo's scenario that the page tells its reader to start first.
    pub fn scenario(&self) -> Result<&'a str> {
        let (_, rest) = self.page.split_once("cargo xtask demo ").context("no demo is named")?;
        rest.split([' ', '`', '\n']).next().context("no scenario is named")
    }

    /// Fails unless each line that the page shows was printed. Figures may differ, and so may the
    /// order of lines, since tables are sorted by their figures.
    pub fn check(&self, outputs: &[String]) -> Result<()> {
        let figure = Regex::new(FIGURE)?;
        let without_figures = |line| without_figures(&figure, line);
        for (step, output) in self.steps.iter().zip(outputs) {
            let shown = &self.page[step.output.clone()];
            let mut printed: Vec<_> = output.lines().map(without_figures).collect();
            let command = &step.command;
            ensure!(!shown.is_empty() || output.is_empty(), "`{command}` printed:\n{output}");
            for line in shown.trim_end_matches(ELLIPSIS).lines().filter(|line| !line.is_empty()) {
                if self.varying_lines.as_ref().is_some_and(|pattern| pattern.is_match(line)) {
                    continue;
                }
                let wanted = without_figures(line);
                let found = printed.iter().position(|line| *line == wanted).with_context(|| {
                    format!("`{command}` did not print this line:\n{line}\nIt printed:\n{output}")
                })?;
                printed.swap_remove(found);
            }
        }
        Ok(())
    }

    /// Returns the page with these outputs in place of those that it shows.
    pub fn with_outputs(&self, outputs: &[String]) -> String {
        let mut page = self.page.to_owned();
        for (step, output) in self.steps.iter().zip(outputs).rev() {
            let text = match self.page[step.output.clone()].strip_suffix(ELLIPSIS) {
                Some(shown) => {
                    let paragraphs = output.split("\n\n").take(shown.split("\n\n").count());
                    format!("{}\n{ELLIPSIS}", Vec::from_iter(paragraphs).join("\n\n").trim_end())
                }
                None => output.clone(),
            };
            page.replace_range(step.output.clone(), &text);
        }
        page
    }
}

/// Where the text of each block that is marked `console` is in the page.
fn console_blocks(page: &str) -> Vec<Range<usize>> {
    let blocks = Parser::new(page).into_offset_iter().filter_map(|(event, whole)| match event {
        Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(mark))) if &*mark == "console" => {
            Some(whole.start + "```console\n".len()..whole.end - "```".len())
        }
        _ => None,
    });
    blocks.collect()
}

/// Removes what `figure` matches, apart from its group `kept`, and evens out the spaces.
fn without_figures(figure: &Regex, line: &str) -> String {
    let masked = figure.replace_all(line, "${kept}");
    Vec::from_iter(masked.split_whitespace()).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "Run `cargo xtask demo hang`.\n<!-- varies: ^kernel -->\n\n```console\n\
        $ why\nkernel six\nrank 2 has waited for 9.5 s\n…\n$ true\n```\n\n```sh\n$ not run\n```\n";

    fn check(why: &str, quiet: &str) -> Result<()> {
        Transcript::of(PAGE)?.check(&[why.to_owned(), quiet.to_owned()])
    }

    #[test]
    fn figures_may_differ_but_words_and_answers_may_not() {
        assert!(check("kernel seven\nrank 2 has waited for 2 min\n\nmore\n", "").is_ok());
        assert!(check("rank 3 has waited for 9.5 s\n", "").is_err());
        assert!(check("rank 2 has slept for 9.5 s\n", "").is_err());
        assert!(check("rank 2 has waited for 9.5 s\n", "error\n").is_err());
    }

    #[test]
    fn an_update_keeps_as_many_paragraphs_as_were_shown() -> Result<()> {
        let transcript = Transcript::of(PAGE)?;
        assert_eq!((transcript.scenario()?, transcript.steps.len()), ("hang", 2));
        let page = transcript.with_outputs(&["first\n\nsecond\n".to_owned(), "new\n".to_owned()]);
        assert!(page.contains("```console\n$ why\nfirst\n…\n$ true\nnew\n```\n"), "{page}");
        Ok(())
    }
}
