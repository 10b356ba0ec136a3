//! The document of `/api/v1/overview`, which has a row for each finding, device, job and live
//! process. `warpwatch top` and the live page draw it, and work out rates from two successive
//! documents.
//!
//! The port may have no authentication, so a new field may tell no more about a tenant than
//! /metrics does. It also needs a default, since `top` reads the overviews of older agents.

mod document;
mod finding;
mod job;
mod process;
mod state;

pub use document::{DeviceRow, Overview};
pub use finding::{FindingMark, FindingRow};
pub use job::LiveJobRow;
pub use process::{ErrorRow, HoldUp, KernelRow, ProcessRow};
pub use state::{ProcessJudgement, ProcessState};
