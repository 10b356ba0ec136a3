//! Compares the analyses of two profiles, for `warpwatch diff`. docs/reference/profiles.md has the rules.

mod compare;
mod figure;
mod groups;
mod saved;
#[cfg(test)]
mod tests;
mod text;
mod wording;

pub use compare::ProfileDiff;
pub use saved::SavedAnalysis;
pub use text::diff_text;
