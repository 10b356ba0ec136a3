//! An analysis as one page, which has no script and fetches nothing.

use std::collections::BTreeMap;

use warpwatch_model::capture::{Capture, SpanKind};
use warpwatch_model::units;

use super::analysis::ProfileAnalysis;
use super::report;
use super::series::{self, Points};
use super::table::Table;

const ROWS: usize = 40;
const COLUMNS: u64 = 120;
const COLOURS: usize = 6;
const MAX_LINES: usize = 16;
const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn table(table: &Table) -> String {
    let cell = |tag, column: &str, text: &str| {
        let (class, text) = (if column.starts_with('<') { "text" } else { "number" }, escape(text));
        format!("<{tag} class=\"{class}\" title=\"{text}\">{text}</{tag}>")
    };
    let most = table.weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let head: String =
        table.columns.iter().map(|name| cell("th", name, name.trim_start_matches('<'))).collect();
    let rows = table.rows.iter().enumerate().map(|(index, row)| {
        let cells: String =
            table.columns.iter().zip(row).map(|(name, text)| cell("td", name, text)).collect();
        let bar = table.weights.get(index).map(|weight| {
            format!(
                "<td class=\"bar\"><div style=\"width:{:.1}%\"></div></td>",
                100.0 * weight / most
            )
        });
        format!("<tr>{cells}{}</tr>\n", bar.unwrap_or_default())
    });
    format!(
        "<section><h2>{}</h2><table><tr>{head}</tr>\n{}</table></section>\n",
        escape(&table.title),
        rows.collect::<String>()
    )
}

/// The time that a capture covers, in columns.
struct Axis {
    start_ns: u64,
    length_ns: u64,
}

impl Axis {
    fn column(&self, time_ns: u64) -> u64 {
        (u128::from(time_ns.saturating_sub(self.start_ns)) * u128::from(COLUMNS)
            / u128::from(self.length_ns))
        .min(u128::from(COLUMNS) - 1) as u64
    }

    /// Each column shows its highest value.
    fn plot(&self, title: &str, show: fn(f64) -> String, lines: &[(String, Points)]) -> String {
        let top = lines
            .iter()
            .flat_map(|(_, points)| points)
            .map(|(_, value)| *value)
            .fold(0.0, f64::max);
        let (mut paths, mut legend) = (String::new(), String::new());
        for (index, (name, points)) in lines.iter().take(MAX_LINES).enumerate() {
            let mut peaks = BTreeMap::<u64, f64>::new();
            for (time, value) in points {
                peaks
                    .entry(self.column(*time))
                    .and_modify(|peak| *peak = peak.max(*value))
                    .or_insert(*value);
            }
            let steps = peaks.iter().enumerate().map(|(step, (x, value))| {
                let y = 98.0 - 96.0 * value / top.max(f64::MIN_POSITIVE);
                if step == 0 { format!("M{x} {y:.1}h1") } else { format!("H{x}V{y:.1}h1") }
            });
            paths += &format!(
                "<path class=\"line c{}\" d=\"{}\"/>",
                index % COLOURS,
                steps.collect::<String>()
            );
            legend += &format!("<span class=\"c{}\">{}</span> ", index % COLOURS, escape(name));
        }
        format!(
            "<figure><figcaption><b>{title}</b><span>peak {}</span></figcaption>\
             <svg viewBox=\"0 0 {COLUMNS} 100\" preserveAspectRatio=\"none\" role=\"img\" aria-label=\"{title}\">{paths}</svg>\
             <figcaption><span>0 s</span><span>{}</span></figcaption><p class=\"legend\">{legend}</p></figure>\n",
            show(top),
            units::time(units::seconds(self.length_ns)),
        )
    }

    fn rate(&self, capture: &Capture, kinds: &[SpanKind]) -> Option<Points> {
        let mut counts = [0u64; COLUMNS as usize];
        for span in capture.spans.iter().filter(|span| kinds.contains(&span.kind)) {
            counts[self.column(span.start_ns) as usize] += 1;
        }
        let (width_ns, per_second) = (
            self.length_ns as f64 / COLUMNS as f64,
            COLUMNS as f64 / units::seconds(self.length_ns),
        );
        let point = |(column, count): (usize, &u64)| {
            (self.start_ns + ((column as f64 + 0.5) * width_ns) as u64, *count as f64 * per_second)
        };
        counts
            .iter()
            .any(|count| *count > 0)
            .then(|| counts.iter().enumerate().map(point).collect())
    }
}

fn plots(capture: &Capture) -> String {
    let axis = Axis {
        start_ns: capture.info.start_ns,
        length_ns: (capture.info.end_ns - capture.info.start_ns).max(1),
    };
    let rates = [
        ("Launches a second", &[SpanKind::Launch, SpanKind::GraphLaunch][..]),
        ("Copies a second", &[SpanKind::Copy]),
    ];
    let rates = rates.iter().filter_map(|(title, kinds)| {
        Some(axis.plot(
            title,
            units::count,
            &[("all processes".to_owned(), axis.rate(capture, kinds)?)],
        ))
    });
    let mut readings = BTreeMap::<_, Vec<_>>::new();
    for ((reading, subject), points) in series::all(capture) {
        readings.entry(reading).or_default().push((series::subject_name(&subject), points));
    }
    let readings = readings.into_iter().map(|(reading, lines)| {
        let shown = series::presentation(reading);
        axis.plot(shown.title, shown.show, &lines)
    });
    rates.chain(readings).collect()
}

pub fn html(capture: &Capture, analysis: &ProfileAnalysis) -> String {
    let notes: String = report::notes(analysis)
        .map(|note| format!("<p class=\"warning\">{}</p>", escape(&note)))
        .collect();
    let evidence: String =
        analysis.evidence.iter().map(|line| format!("<li>{}</li>", escape(line))).collect();
    format!(
        "{}<meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\"><style>{}</style>\n\
         <header><h1>warpwatch profile</h1><span>{}</span><span>{}</span></header>{notes}\n\
         <section><h2>Verdict: {}</h2><ul>{evidence}</ul><p>{}</p></section>\n<div class=\"cards wide\">{}</div>\n{}",
        include_str!("../../../../web/head.html"),
        include_str!("../../../../web/style.css"),
        escape(&report::headline(analysis)),
        escape(&analysis.correlation_id),
        analysis.verdict.name(),
        analysis.verdict.advice(),
        plots(capture),
        report::tables(analysis, ROWS).iter().map(table).collect::<String>(),
    )
}
