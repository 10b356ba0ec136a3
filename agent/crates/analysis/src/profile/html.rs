//! Renders a profile's analysis as one HTML page, which has no script and fetches nothing.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use warpwatch_model::capture::Capture;

use super::analysis::ProfileAnalysis;
use super::escape::escape_html;
use super::plots::plots;
use super::report;
use crate::finding_list::heading;
use crate::table::{Alignment, Table, TableColumn};

const MAX_TABLE_ROWS: usize = 40;
const MAX_JOBS_IN_TITLE: usize = 2;
/// An imported trace may count its time from the host's boot. A smaller time than this is no date.
const FIRST_UNIX_SECONDS: f64 = 1e9;
const CONTENT_POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";
const STYLE: &str = concat!(
    include_str!("../../../../web/styles/base.css"),
    include_str!("../../../../web/styles/plot.css"),
    include_str!("../../../../web/styles/report.css"),
);

/// Returns the whole page. Its plots come from the capture, and all the rest from the analysis.
pub fn html(capture: &Capture, analysis: &ProfileAnalysis) -> String {
    let title = escape_html(&title(analysis));
    let headline = escape_html(&report::headline(analysis));
    let correlation = match analysis.correlation_id.as_str() {
        "" => String::new(),
        id => format!(", with the correlation id {}", escape_html(id)),
    };
    let notes: String = report::notes(analysis)
        .map(|note| format!("<p class=\"caveat\">{}</p>", escape_html(&note)))
        .collect();
    let verdict = format!("Verdict: {}", analysis.verdict.name());
    let verdict = judgement_html("", &verdict, &analysis.evidence, &analysis.advice);
    let findings: String = (analysis.findings.iter().flatten())
        .map(|finding| {
            let class = format!("marked {}", finding.severity.name());
            judgement_html(&class, &heading(finding), &finding.evidence, &finding.advice)
        })
        .collect();
    let tables: String = report::tables(analysis, MAX_TABLE_ROWS).iter().map(table_html).collect();
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{CONTENT_POLICY}\">\
         <link rel=\"icon\" href=\"data:,\"><title>{title} · warpwatch</title>\n\
         <style>{STYLE}</style>\n\
         <header><h1>{title}</h1><p class=\"faint\">{headline}{correlation}</p></header>\n\
         <main>{notes}{verdict}{findings}{}{tables}</main>\n",
        plots(capture),
    )
}

/// Returns a title such as `Profile of job 77 on node-3, 2026-03-01 12:00:00 UTC`.
fn title(analysis: &ProfileAnalysis) -> String {
    let jobs: BTreeSet<_> = (analysis.processes.iter())
        .map(|process| process.workload.as_deref().unwrap_or(&process.comm))
        .filter(|name| !name.is_empty())
        .collect();
    let mut title = "Profile".to_owned();
    if !jobs.is_empty() {
        let named: Vec<_> = jobs.iter().take(MAX_JOBS_IN_TITLE).copied().collect();
        title += &format!(" of {}", named.join(", "));
    }
    if jobs.len() > MAX_JOBS_IN_TITLE {
        title += &format!(" and {} more", jobs.len() - MAX_JOBS_IN_TITLE);
    }
    if !analysis.hostname.is_empty() {
        title += &format!(" on {}", analysis.hostname);
    }
    if analysis.start_timestamp_seconds >= FIRST_UNIX_SECONDS {
        let start = UNIX_EPOCH + Duration::from_secs_f64(analysis.start_timestamp_seconds);
        let date = humantime::format_rfc3339_seconds(start).to_string();
        title += &format!(", {}", date.replace('T', " ").replace('Z', " UTC"));
    }
    title
}

fn judgement_html(class: &str, title: &str, evidence: &[String], advice: &str) -> String {
    let evidence: String =
        evidence.iter().map(|line| format!("<li>{}</li>", escape_html(line))).collect();
    let [title, advice] = [title, advice].map(escape_html);
    format!(
        "<section class=\"card {class}\"><h2>{title}</h2><ul>{evidence}</ul><p>{advice}</p></section>\n"
    )
}

fn table_html(table: &Table) -> String {
    let cell = |tag, column: &TableColumn, text: &str| {
        let class = match column.alignment {
            Alignment::Left => "text",
            Alignment::Right => "number",
        };
        format!("<{tag} class=\"{class}\">{}</{tag}>", escape_html(text))
    };
    let max_weight = table.weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let headings: String =
        table.columns.iter().map(|column| cell("th", column, column.heading)).collect();
    let rows = table.rows.iter().enumerate().map(|(index, row)| {
        let cells: String =
            table.columns.iter().zip(row).map(|(column, text)| cell("td", column, text)).collect();
        let bar = table.weights.get(index).map(|weight| {
            let width = 100.0 * weight / max_weight;
            format!("<td class=\"bar\" aria-hidden=\"true\"><div style=\"width:{width:.1}%\"></div></td>")
        });
        format!("<tr>{cells}{}</tr>\n", bar.unwrap_or_default())
    });
    // A wide table scrolls sideways on a narrow screen, and `tabindex` lets the keyboard do that.
    format!(
        "<section class=\"card\"><h2>{title}</h2>\
         <div class=\"scrolls\" role=\"group\" aria-label=\"{title}\" tabindex=\"0\">\
         <table><tr>{headings}</tr>\n{}</table></div></section>\n",
        rows.collect::<String>(),
        title = escape_html(&table.title),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::made_up::{Job, Step};

    #[test]
    fn the_title_names_the_job_the_host_and_the_date_as_far_as_they_are_known() {
        let mut capture = Job::repeating(&[Step::Launch(5)]).finish();
        assert_eq!(title(&ProfileAnalysis::of(&capture)), "Profile");

        capture.info.hostname = "<node>".to_owned();
        capture.info.processes.entry(1).or_default().workload.slurm_job = Some("77".to_owned());
        let start_timestamp_seconds = 1_772_366_400.5;
        let analysis = ProfileAnalysis { start_timestamp_seconds, ..ProfileAnalysis::of(&capture) };
        let expected = "Profile of job 77 on &lt;node&gt;, 2026-03-01 12:00:00 UTC";
        let page = html(&capture, &analysis);
        assert!(page.contains(&format!("<title>{expected} ")), "{page}");
        assert!(page.contains(&format!("<h1>{expected}</h1>")), "{page}");
    }
}
