//! Tells an allocator's own retry, which is healthy, from a job that was refused memory.

use std::time::Duration;

/// PyTorch fails twice at most before the retry with an empty cache. This leaves one to spare.
const MAX_TRIES_OF_AN_ALLOCATOR: u64 = 3;
/// A later success with nothing freed in between means that another process has made room.
const PROMPT_RETRY: Duration = Duration::from_secs(2);

/// The calls of one process that found no memory, and that no retry has made up for.
pub struct FailedTries {
    /// The size that the latest asked for, and how many in a row have asked for that.
    bytes: Option<u64>,
    of_that_size: u64,
    last_at: Duration,
    has_freed_since: bool,
    /// Whether the job has surely seen an error, so that no later success can make up for it.
    pub has_given_up: bool,
}

impl FailedTries {
    pub fn new(bytes: Option<u64>, count: u64, at: Duration) -> Self {
        let has_given_up = count > MAX_TRIES_OF_AN_ALLOCATOR;
        Self { bytes, of_that_size: count, last_at: at, has_freed_since: false, has_given_up }
    }

    pub fn note_failure(&mut self, bytes: Option<u64>, count: u64, at: Duration) {
        let is_same_size = bytes == self.bytes;
        let has_given_up = self.has_given_up || (!is_same_size && !self.may_retry_with(bytes));
        let before = if is_same_size { self.of_that_size } else { 0 };
        *self = Self::new(bytes, before + count, at);
        self.has_given_up |= has_given_up;
    }

    pub fn note_free(&mut self) {
        self.has_freed_since = true;
    }

    /// Takes an allocation that succeeded, and returns whether it makes up for the failures.
    pub fn is_made_up_for_by(&mut self, bytes: Option<u64>, at: Duration) -> bool {
        if self.is_much_smaller(bytes) {
            return false;
        }
        let is_own_retry = match bytes.zip(self.bytes) {
            Some((now, before)) if now < before => self.may_retry_with(bytes),
            _ => self.has_freed_since || at <= self.last_at + PROMPT_RETRY,
        };
        self.has_given_up |= !is_own_retry;
        !self.has_given_up
    }

    /// JAX asks for a tenth less after each failure. A size that has failed twice was given up on.
    fn may_retry_with(&self, bytes: Option<u64>) -> bool {
        self.of_that_size == 1 && !self.is_much_smaller(bytes)
    }

    fn is_much_smaller(&self, bytes: Option<u64>) -> bool {
        bytes.zip(self.bytes).is_some_and(|(now, before)| now < before / 2)
    }
}
