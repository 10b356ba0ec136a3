//! Explains jobs from the reports of their hosts: which rank the others wait for, and where it is.
//! The reports may come from anywhere, so nothing here trusts their numbers. docs/concepts/hangs.md has the rules.

mod by_activity;
mod by_counts;
mod conclusion;
mod explain;
mod facts;
mod groups;
mod job;
mod merge;
mod mismatch;
mod no_hang;
mod numbering;
mod rules;
mod sentences;
mod stack_groups;
mod steps;
#[cfg(test)]
mod tests;
mod text;
mod waits;
mod wording;

pub(crate) use conclusion::NO_STACK;
pub use explain::explain;
pub use text::explanation_text;
pub(crate) use wording::counted;
