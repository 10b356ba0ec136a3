//! Leaves each agent and each process once among the gathered reports. An agent is often asked twice:
//! on its socket, and as a peer.

use std::collections::{BTreeMap, BTreeSet};

use warpwatch_model::host_report::HostReport;

/// The latest word on a process wins, but it keeps a stack that only an earlier one has.
pub fn without_repeats(mut hosts: Vec<HostReport>) -> Vec<HostReport> {
    hosts.sort_by(|a, b| b.timestamp_seconds.total_cmp(&a.timestamp_seconds));
    let mut merged = Vec::<HostReport>::new();
    let mut agents = BTreeSet::new();
    let mut places = BTreeMap::<_, (usize, usize)>::new();
    for mut host in hosts {
        let processes = std::mem::take(&mut host.processes);
        let (hostname, taken_at) = (host.hostname.clone(), host.timestamp_seconds);
        // A saved number may have lost its last digit.
        let started = host.agent_start_timestamp_seconds.map(|seconds| (seconds * 1e3) as u64);
        let is_new_agent = agents.insert((hostname.clone(), started));
        if is_new_agent {
            merged.push(host);
        }
        for process in processes {
            let key = (hostname.clone(), process.pid, process.start_ticks);
            if let Some(&(host, index)) = places.get(&key) {
                let latest_at = merged[host].timestamp_seconds;
                let latest = &mut merged[host].processes[index];
                let stopped_at = latest_at - latest.silent_seconds.unwrap_or_default();
                if latest.stack.is_none() && taken_at >= stopped_at {
                    latest.stack = process.stack;
                }
            } else if is_new_agent {
                let host = merged.len() - 1;
                places.insert(key, (host, merged[host].processes.len()));
                merged[host].processes.push(process);
            }
        }
    }
    merged.sort_by(|a, b| a.hostname.cmp(&b.hostname));
    merged
}
