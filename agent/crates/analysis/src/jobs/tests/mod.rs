//! Tests on made-up records.

mod advice;
mod made_up;
mod merging;
mod texts;
