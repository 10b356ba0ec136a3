//! Serves the files of the live page, which are in agent/web and are compiled into the agent.

use hyper::header;

use super::response::{Response, with_header, with_type};

const INDEX: &str = include_str!("../../web/index.html");
/// The page may run only these files and ask only its own agent. The last two rules make the
/// browser refuse to turn any text into markup, since tenants choose many of the page's texts.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Pairs each file's route with its text.
macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/web/", $name), include_str!(concat!("../../web/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "live/choices.js",
    "live/columns.js",
    "live/detail.js",
    "live/devices.js",
    "live/findings.js",
    "live/format.js",
    "live/frame.js",
    "live/html.js",
    "live/job-order.js",
    "live/jobs.js",
    "live/keys.js",
    "live/links.js",
    "live/main.js",
    "live/overview.js",
    "live/plot.js",
    "live/poll.js",
    "live/recent.js",
    "live/status.js",
    "live/steady.js",
    "styles/base.css",
    "styles/jobs.css",
    "styles/live.css",
    "styles/plot.css",
    "vendor/htm/htm.mjs",
    "vendor/preact/preact.mjs",
];

/// Returns `None` if the path is none of the page's files.
pub fn file(path: &str) -> Option<Response> {
    let response = if path == "/" {
        let page = with_type("text/html; charset=utf-8", INDEX);
        with_header(page, header::CONTENT_SECURITY_POLICY, POLICY)
    } else {
        let (_, text) = FILES.iter().find(|(route, _)| *route == path)?;
        let is_style = path.ends_with(".css");
        let content_type =
            if is_style { "text/css; charset=utf-8" } else { "text/javascript; charset=utf-8" };
        with_type(content_type, *text)
    };
    // After an upgrade, a browser must not mix the files of two versions.
    Some(with_header(response, header::CACHE_CONTROL, "no-cache"))
}
