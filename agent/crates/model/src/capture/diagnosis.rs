//! What the agent's diagnosis says about a recording's processes when the recording ends.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::finding::Finding;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordingDiagnosis {
    /// The open findings about the processes and their GPUs, with the most urgent first.
    pub findings: Vec<Finding>,
    /// The UUIDs of their GPUs that have several processes, whose utilization is then nobody's own.
    #[serde(default)]
    pub shared_gpus: BTreeSet<String>,
}
