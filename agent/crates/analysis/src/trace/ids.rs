//! Derives trace and span ids, and reads W3C's `traceparent` header.

use sha2::{Digest as _, Sha256};

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Reverses [`hex`], and skips any pair of characters that is not hexadecimal.
pub fn unhex(text: &str) -> Vec<u8> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    text.as_bytes().chunks(2).filter_map(byte).collect()
}

/// The id is a hash, so all hosts derive the same trace id from one correlation id.
pub fn trace_id_of(correlation_id: &str) -> String {
    hex(&Sha256::digest(correlation_id)[..16])
}

/// Derives a span's id from the root span's id and the span's position in the trace.
pub fn child_id(root: &str, number: usize) -> String {
    hex(&Sha256::digest(format!("{root}/{number}"))[..8])
}

/// Returns the trace id, the parent's span id and the flags, in that order, if the header is valid.
pub fn parse_traceparent(header: &str) -> Option<[&str; 3]> {
    let is_hex = |text: &str, length| {
        text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |text: &str, length| is_hex(text, length) && text.bytes().any(|byte| byte != b'0');
    let parts: Vec<_> = header.trim().split('-').collect();
    let [version, trace, parent, flags, later @ ..] = &parts[..] else { return None };
    // A later version may have more fields.
    let is_valid_version =
        is_hex(version, 2) && *version != "ff" && (*version != "00" || later.is_empty());
    (is_valid_version && is_id(trace, 32) && is_id(parent, 16) && is_hex(flags, 2))
        .then_some([trace, parent, flags])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traceparent_is_read_as_the_recommendation_says() {
        let (trace, parent) = ("ab".repeat(16), "cd".repeat(8));
        for (form, is_valid) in [
            ("00-T-P-01", true),
            ("01-T-P-00-more", true),
            ("00-T-P-01-more", false),
            ("ff-T-P-01", false),
            ("00-T-0000000000000000-01", false),
            ("00-T-P", false),
        ] {
            let header = form.replace('T', &trace).replace('P', &parent);
            assert_eq!(
                parse_traceparent(&header).map(|[trace, parent, _]| (trace, parent)),
                is_valid.then_some((&*trace, &*parent)),
                "{form}"
            );
            assert_eq!(parse_traceparent(&header.to_uppercase()), None);
        }
    }
}
