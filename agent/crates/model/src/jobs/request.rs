//! What `warpwatch jobs` asks the agent for.

use serde::{Deserialize, Serialize};

use crate::capture::Selector;

/// The values of `--by`.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JobGrouping {
    User,
    Account,
    Partition,
    Namespace,
    Pod,
    Container,
    SlurmJob,
    Unit,
    Hostname,
    Ending,
}

/// A record is in the window in which its job ended, or was last seen to run. Windows that follow
/// each other then count each job once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobsRequest {
    /// The window includes this Unix time.
    pub since_timestamp_seconds: Option<f64>,
    /// The window ends just before this one.
    pub until_timestamp_seconds: Option<f64>,
    pub select: Selector,
}
