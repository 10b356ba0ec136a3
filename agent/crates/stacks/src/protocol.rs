//! What the agent and a child that reads stacks say to each other. Each message is a line of JSON.
//!
//! The agent sends one request. The child answers twice, first with only the Python frames, so that
//! those survive a library on a file system that hangs.

use serde::{Deserialize, Serialize};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::stack::ProcessStack;

use crate::target::PendingCall;

/// The hidden subcommand that the child runs.
pub const STACK_CHILD_COMMAND: &str = "stack-reader";
pub const MAX_THREADS: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct ChildRequest {
    pub id: ProcfsId,
    pub calls: Vec<PendingCall>,
    /// The memory that the frames of all threads may take.
    pub frame_bytes: usize,
}

impl ChildRequest {
    /// JSON can double the length of a text, and each thread has fields beside its frames.
    pub fn max_answer_bytes(&self) -> usize {
        2 * self.frame_bytes + MAX_THREADS * 512
    }
}

#[derive(Serialize, Deserialize)]
pub struct ChildAnswer {
    pub is_final: bool,
    /// The agent fills in the process's pid, name and labels.
    pub stack: ProcessStack,
}
