//! The `warpwatch_` metrics about the agent itself: its sources, its events and its probes.

use warpwatch_model::losses::Loss;
use warpwatch_model::probes::ProbeCosts;
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::{Source, SourceState};

use super::writer::{FamilyWriter, Labels};

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let unlabelled = |value: u64| (Labels::default(), value as f64);
    let by_reason =
        |reason: &str, value: u64| (Labels::default().with("reason", reason), value as f64);
    let version = Labels::default().with("version", env!("CARGO_PKG_VERSION"));
    writer.gauge(
        "warpwatch_build_info",
        "Always 1; the label is the agent's version.",
        [(version, 1.0)],
    );

    let sources = || {
        snapshot
            .sources
            .iter()
            .map(|(source, status)| (Labels::default().with("source", source.name()), status))
    };
    writer.gauge(
        "warpwatch_source_up",
        "Whether the source is delivering data.",
        sources().map(|(labels, status)| (labels, status.state.is_up().into())),
    );
    writer.gauge(
        "warpwatch_source_status",
        "Always 1; the labels give the source's state and the reason for it.",
        sources().map(|(labels, status)| {
            let reason = Some(&status.reason).filter(|reason| !reason.is_empty());
            (labels.with("state", status.state.name()).with_optional("reason", reason), 1.0)
        }),
    );

    writer.gauge(
        "warpwatch_paused",
        "Whether an operator has paused the agent.",
        [unlabelled(snapshot.is_paused().into())],
    );

    let config = snapshot.sources.iter().find(|(source, _)| *source == Source::CONFIG);
    writer.gauge(
        "warpwatch_config_last_reload_successful",
        "Whether the configuration file was accepted when it was last read.",
        config.map(|(_, status)| unlabelled((status.state == SourceState::Healthy).into())),
    );

    let agent = &snapshot.agent;
    writer.gauge(
        "warpwatch_nvml_poll_seconds",
        "How long the last poll of NVML took.",
        agent.nvml_poll_time.map(|time| (Labels::default(), time.as_secs_f64())),
    );
    writer.counter(
        "warpwatch_events_total",
        "Events that the agent has read from the probes.",
        [unlabelled(agent.events)],
    );
    writer.counter(
        "warpwatch_events_spilled_total",
        "Calls counted in the kernel, without details, because the ring buffer was nearly full.",
        [unlabelled(agent.spilled)],
    );
    let (incomplete, lost): (Vec<Loss>, Vec<Loss>) =
        Loss::ALL.iter().partition(|loss| loss.is_partial());
    let loss_sample = |loss: Loss| by_reason(loss.name(), snapshot.losses.get(loss));
    writer.counter(
        "warpwatch_events_lost_total",
        "Events that were not counted.",
        lost.into_iter().map(loss_sample),
    );
    writer.counter(
        "warpwatch_events_incomplete_total",
        "Events counted with a detail missing.",
        incomplete.into_iter().map(loss_sample),
    );
    writer.counter(
        "warpwatch_event_log_dropped_total",
        "Events left out of the event log.",
        agent.event_log_dropped.map(unlabelled),
    );

    let Some(probes) = &agent.probes else { return };
    let mode = Labels::default()
        .with("links", probes.links)
        .with("results", probes.results.name())
        .with_optional("ioctls", probes.ioctls);
    writer.gauge(
        "warpwatch_probes_info",
        "Always 1; the labels say how the probes are attached.",
        [(mode, 1.0)],
    );
    let ProbeCosts { entry, stepped_entry, at_return } = probes.costs;
    let costs =
        [("entry", Some(entry)), ("stepped_entry", Some(stepped_entry)), ("return", at_return)];
    writer.gauge(
        "warpwatch_probe_cost_seconds",
        "What one hit of a probe costs, as measured on this host.",
        costs.into_iter().filter_map(|(hit, cost)| {
            Some((
                Labels::default().with("hit", hit),
                cost.filter(|cost| !cost.is_zero())?.as_secs_f64(),
            ))
        }),
    );
    writer.gauge(
        "warpwatch_probe_map_bytes",
        "Kernel memory in the ring buffer and the other BPF maps.",
        probes.map_bytes.map(unlabelled),
    );
    writer.gauge(
        "warpwatch_probe_map_entries",
        "Entries in the probes' BPF maps.",
        agent
            .map_entries
            .iter()
            .map(|(map, entries)| (Labels::default().with("map", map), *entries as f64)),
    );
    writer.gauge(
        "warpwatch_libraries_attached",
        "Library files with probes on them.",
        [unlabelled(probes.libraries)],
    );
    writer.counter(
        "warpwatch_libraries_skipped_total",
        "Attempts to trace a library that failed or were refused.",
        probes.skipped.iter().map(|(reason, count)| by_reason(reason.name(), *count)),
    );
}
