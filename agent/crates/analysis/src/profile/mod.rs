//! What a command makes of a capture: a timeline, and an analysis in three forms.

mod allocations;
mod analysis;
mod html;
mod pytorch;
mod report;
mod series;
mod table;
mod time_use;
mod timeline;
mod verdict;

use warpwatch_model::capture::Capture;
use warpwatch_model::text::{self, MAX_NAME_BYTES};

pub use analysis::ProfileAnalysis;
pub use html::html;
pub use pytorch::Imported;
pub use report::text_report;
pub use table::Table;
pub use timeline::write_timeline;

/// Sorts the spans, each before those inside it, and demangles the names.
pub fn prepare(capture: &mut Capture) {
    let end_ns = capture.info.end_ns;
    // A profile that is cut short ends before some calls that were reported earlier.
    capture.spans.retain(|span| span.start_ns <= end_ns || span.tid == 0);
    capture.spans.sort_by_key(|span| (span.start_ns, std::cmp::Reverse(span.duration_ns)));
    for name in capture.names.iter_mut().filter(|name| name.starts_with("_Z")) {
        *name = demangle(name).map_or(name.clone(), Into::into);
    }
}

/// A short name can stand for a huge one.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn demangle(name: &str) -> Option<String> {
    let (symbol, mut whole) = (cpp_demangle::Symbol::new(name).ok()?, Bounded(String::new()));
    symbol.structured_demangle(&mut whole, &Default::default()).ok()?;
    Some(text::long_name(whole.0.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn a_name_is_demangled_unless_it_is_cut_or_would_be_huge() {
        assert_eq!(
            demangle("_ZN3sim4gemmILi128EEEvPKfS2_Pf").unwrap(),
            "void sim::gemm<128>(float const*, float const*, float*)"
        );
        assert_eq!(demangle("_ZN3sim4gemmILi1"), None);
        let doublings: String = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
            .chars()
            .map(|last| format!("S_IS{last}_S{last}_E"))
            .collect();
        assert_eq!(demangle(&format!("_Z1f1pIiiES_IS0_S0_E{doublings}")), None);
    }
}
