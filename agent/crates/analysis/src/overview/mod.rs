//! Makes the overview of a snapshot, which `warpwatch top` and the live page draw. It only arranges
//! what the diagnosis has judged.

mod caveats;
mod document;
mod finding_rows;
mod job_grouping;
mod job_rows;
mod keys;
mod process_rows;
mod ranks;

pub use document::overview;
pub use job_rows::job_name;
pub use process_rows::process_rows;
