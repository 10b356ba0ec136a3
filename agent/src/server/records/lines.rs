//! Splits the body of one request into lines as it arrives, and parses each line as a record.

use std::time::Instant;

use warpwatch_model::control::{LineError, RecordsReceipt};
use warpwatch_model::custom_metric::RecordMetric;
use warpwatch_model::records::{self, Record};

use super::sender_limits::SenderRateLimiter;

const MAX_LINE_BYTES: usize = 64 * 1024;
const MAX_LISTED_ERRORS: usize = 20;
/// A line takes one of its sender's tokens for each of these, rounded up.
const BYTES_PER_TOKEN: usize = 256;

/// The sender is over its rate, so the current line was not read.
pub struct OverRate;

pub struct RecordLineParser<'a> {
    limiter: &'a SenderRateLimiter,
    custom_metrics: &'a [RecordMetric],
    /// The line that has not ended yet. One byte over the limit is kept, to show that it is too long.
    line: Vec<u8>,
    line_number: u64,
    /// The records that have not been handed to the engine yet.
    pub parsed: Vec<Record>,
    pub receipt: RecordsReceipt,
}

impl<'a> RecordLineParser<'a> {
    pub fn new(limiter: &'a SenderRateLimiter, custom_metrics: &'a [RecordMetric]) -> Self {
        Self {
            limiter,
            custom_metrics,
            line: Vec::new(),
            line_number: 0,
            parsed: Vec::new(),
            receipt: RecordsReceipt::default(),
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), OverRate> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = (MAX_LINE_BYTES + 1).saturating_sub(self.line.len());
            self.line.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(())
    }

    /// Parses a last line that has no newline after it.
    pub fn finish(&mut self) -> Result<(), OverRate> {
        if self.line.is_empty() { Ok(()) } else { self.end_line() }
    }

    fn end_line(&mut self) -> Result<(), OverRate> {
        if !self.limiter.try_acquire(self.line.len().div_ceil(BYTES_PER_TOKEN), Instant::now()) {
            return Err(OverRate);
        }
        self.line_number += 1;
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii();
        if self.line.len() > MAX_LINE_BYTES {
            self.refuse_line("the line is longer than the limit of 64 KiB".to_owned());
        } else if !line.is_empty() {
            match records::parse(line, self.custom_metrics) {
                Ok(record) => self.parsed.push(record),
                Err(error) => self.refuse_line(error),
            }
        }
        self.line.clear();
        Ok(())
    }

    fn refuse_line(&mut self, error: String) {
        self.receipt.refused += 1;
        if self.receipt.errors.len() < MAX_LISTED_ERRORS {
            self.receipt.errors.push(LineError { line: self.line_number, error });
        }
    }
}
