//! The agent's configuration: its options, and the file, variables and flags that set them.

mod custom;
mod headings;
mod layers;
mod map_sizes;
mod options;
mod parts;
mod reloadable;
pub mod typos;
mod values;

pub use layers::{one_line, unknown_variables};
pub use options::Options;
pub use reloadable::{OptionChanges, RunningConfig};
