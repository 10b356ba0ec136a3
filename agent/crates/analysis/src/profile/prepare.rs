//! Puts a capture in the form that the analysis and the timeline expect.

use warpwatch_model::capture::Capture;
use warpwatch_model::text::{self, MAX_NAME_BYTES};

/// Sorts the spans and the ranges by their starts, each before those inside it, and demangles the names.
pub fn prepare(capture: &mut Capture) {
    let end_ns = capture.info.end_ns;
    // A profile that is cut short ends before some calls that were already reported. Records,
    // whose thread id is 0, are all kept.
    capture.spans.retain(|span| span.start_ns <= end_ns || span.tid == 0);
    capture.spans.sort_by_key(|span| (span.start_ns, std::cmp::Reverse(span.duration_ns)));
    capture.ranges.retain(|range| range.start_ns <= end_ns);
    capture.ranges.sort_by_key(|range| (range.start_ns, std::cmp::Reverse(range.duration_ns)));
    for name in capture.names.iter_mut().filter(|name| name.starts_with("_Z")) {
        *name = demangle(name).map_or(name.clone(), Into::into);
    }
}

/// Stops the demangler at [`MAX_NAME_BYTES`], since a short mangled name can expand to a huge one.
struct BoundedString(String);

impl std::fmt::Write for BoundedString {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn demangle(name: &str) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(name).ok()?;
    let mut demangled = BoundedString(String::new());
    symbol.structured_demangle(&mut demangled, &Default::default()).ok()?;
    Some(text::long_name(demangled.0.as_bytes()))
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
