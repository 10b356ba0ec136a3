//! Makes names, which the profiled processes choose, safe to put in the HTML report.

/// The result is safe as an element's text, and in an attribute that has double quotes.
pub fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
