//! Turns a rule's violations into a test failure.

/// Fails with every violation at once, followed by `advice` on how to fix them.
#[track_caller]
pub fn assert_no_violations(violations: &[String], advice: &str) {
    assert!(
        violations.is_empty(),
        "{} to fix:\n\n{}\n\n{advice}\n",
        violations.len(),
        violations.join("\n")
    );
}
