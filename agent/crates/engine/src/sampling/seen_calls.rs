//! The calls that a process made in its last windows, which stand for those that it made unseen.

use rustc_hash::FxHashMap;

use crate::classified_call::{CallKind, ClassifiedCall, Ordinal};

/// Further kernels are taken to be like the ones that have a row.
const MAX_ROWS: usize = 1024;

/// The calls of one kind.
struct SeenRow {
    example: ClassifiedCall,
    calls: u64,
    amount: u128,
    timed_calls: u64,
    duration_ns: u64,
}

#[derive(Default)]
pub struct SeenCalls {
    rows: FxHashMap<(u8, Ordinal, CallKind), SeenRow>,
    /// Whether the rows have been used for an estimate, so that the next call replaces them.
    is_used: bool,
    /// Unseen calls that were reported before any call was seen.
    owed: u64,
}

impl SeenCalls {
    pub fn add(&mut self, api: u8, call: &ClassifiedCall) {
        if std::mem::take(&mut self.is_used) {
            self.rows.clear();
        }
        let key = (api, call.device, call.kind.clone());
        if self.rows.len() >= MAX_ROWS && !self.rows.contains_key(&key) {
            return;
        }
        let example = call.clone();
        let empty = SeenRow { example, calls: 0, amount: 0, timed_calls: 0, duration_ns: 0 };
        let row = self.rows.entry(key).or_insert(empty);
        row.calls += call.count;
        row.amount += u128::from(call.amount_done().unwrap_or(0));
        if call.result.is_some() {
            row.timed_calls += call.count;
            row.duration_ns = row.duration_ns.saturating_add(call.duration_ns);
        }
    }

    /// Shares the unseen calls out among the rows. They get no result, since none was seen.
    pub fn estimate(&mut self, unseen_calls: u64) -> Vec<ClassifiedCall> {
        self.owed = self.owed.saturating_add(unseen_calls);
        let mut seen_left: u64 = self.rows.values().map(|row| row.calls).sum();
        if unseen_calls == 0 || seen_left == 0 {
            return Vec::new();
        }
        self.is_used = true;
        let mut estimates = Vec::new();
        for row in self.rows.values() {
            // Each row takes its share of what is left, so that rounding loses no call.
            let count = scale(self.owed.into(), row.calls, seen_left);
            self.owed -= count;
            seen_left -= row.calls;
            estimates.push(ClassifiedCall {
                count,
                was_spilled: true,
                result: None,
                duration_ns: scale(row.duration_ns.into(), count, row.timed_calls),
                amount: row.example.amount.map(|_| scale(row.amount, count, row.calls)),
                ..row.example.clone()
            });
        }
        estimates.retain(|estimate| estimate.count > 0);
        estimates
    }
}

fn scale(value: u128, numerator: u64, denominator: u64) -> u64 {
    let scaled = value.saturating_mul(numerator.into()).checked_div(denominator.into());
    scaled.unwrap_or(0).try_into().unwrap_or(u64::MAX)
}
