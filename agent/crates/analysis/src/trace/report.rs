//! A trace's analysis as text.

use warpwatch_model::units::{self, or_dash};

use super::Trace;
use crate::profile::Table;

impl Trace {
    pub fn text(&self) -> String {
        let Self { name, hostname, trace_id, analysis, .. } = self;
        let (status, length) = (self.status.name(), units::time(self.duration_seconds));
        let mut text = format!(
            "{name} on {hostname}: {status} after {length}\ntrace: {trace_id}\nspans: {}\n",
            self.spans.len()
        );
        text.extend(self.exported_to.iter().map(|endpoint| format!("sent to {endpoint}\n")));
        text.extend(self.caveats.iter().map(|caveat| format!("note: {caveat}\n")));
        text.extend(
            analysis
                .slowest_rank
                .iter()
                .map(|rank| format!("slowest rank: process {} ({})\n", rank.pid, rank.comm)),
        );
        let (count, time) = (
            |count: Option<u64>| count.map_or("-".to_owned(), |count| count.to_string()),
            |seconds| or_dash(seconds, units::time),
        );
        let devices = analysis.devices.iter().map(|one| {
            [
                one.uuid.clone(),
                units::time(one.active_seconds),
                count(one.launches),
                count(one.copies),
                time(one.wait_seconds),
                time(one.gpu_seconds),
            ]
        });
        let transfers = analysis.transfers.iter().map(|one| {
            [
                one.from.clone(),
                one.to.clone(),
                one.calls.to_string(),
                units::bytes(one.bytes as f64),
            ]
        });
        let ranks = analysis.ranks.iter().map(|one| {
            let remark = if one.is_in_a_call { ", in a call that has not returned" } else { "" };
            [
                one.pid.to_string(),
                time(one.busy_seconds),
                time(one.wait_seconds),
                format!("{}{remark}", one.comm),
            ]
        });
        let errors = analysis.errors.iter().map(|one| {
            [one.pid.to_string(), one.count.to_string(), one.api.clone(), one.error.clone()]
        });
        let tables = [
            Table::new(
                "Devices",
                ["<GPU", "active", "launches", "copies", "waited for", "GPU time"],
                devices,
            ),
            Table::new("Transfers", ["<from", "<to", "calls", "bytes"], transfers),
            Table::new("Ranks", ["pid", "busy", "waiting", "<name"], ranks),
            Table::new("Errors", ["pid", "count", "<call", "<error"], errors),
        ];
        text.extend(tables.iter().filter(|table| !table.rows.is_empty()).map(Table::text));
        text
    }
}
