//! Words one process in detail: its state and figures, then its errors, and then its kernels.

use ratatui::style::{Color, Stylize as _};
use ratatui::text::Line;
use warpwatch_model::overview::ProcessRow;
use warpwatch_model::units::{self, or_dash};

use super::monitor::{OverviewMonitor, ProcessRates};
use super::sparkline::sparkline;
use super::{colours, findings, text};

pub fn details(monitor: &OverviewMonitor, pid: u32, width: u16) -> Vec<Line<'static>> {
    let Some(process) = monitor.process(pid) else {
        let text = match &monitor.overview.processes_caveat {
            Some(why) => format!("The state of process {pid} is not known. {why}"),
            None => format!("Process {pid} has gone."),
        };
        return text::wrapped("", &text, width);
    };
    let rates = monitor.rates(process);
    let (own, of_device) = (process.worst_finding.as_ref(), monitor.device_finding(process));
    let colour = colours::of_state(process.state, colours::worse(own, of_device));
    let mut lines = vec![title(process, colour)];
    let shown = own.into_iter().chain(of_device).filter_map(|mark| monitor.finding(&mark.key));
    lines.extend(shown.flat_map(|row| findings::headline(row, width)));
    lines.extend(caveat(process.state_caveat.as_deref(), width));
    lines.extend(figures(process, rates).iter().flat_map(|line| text::wrapped("", line, width)));
    let peak_rate = rates.history.iter().flatten().copied().fold(1.0, f64::max);
    lines.push(Line::from(sparkline(&rates.history, width, peak_rate)).fg(colour));
    lines.extend(errors(process, width));
    lines.push(Line::default());
    lines.extend(kernels(process, rates, width));
    lines
}

fn title(process: &ProcessRow, colour: Color) -> Line<'static> {
    let rank = process.rank.map(|rank| format!("  rank {rank}")).unwrap_or_default();
    let age = or_dash(process.blocked_seconds, units::age);
    let blocked = process.blocked_in.as_ref().map(|api| format!(", in {api} for {age}"));
    Line::from(vec![
        format!("{} {}{rank}  ", process.pid, process.comm).bold(),
        text::state(process.state, process.state_seconds).fg(colour),
        blocked.unwrap_or_default().into(),
    ])
}

fn caveat(caveat: Option<&str>, width: u16) -> impl Iterator<Item = Line<'static>> {
    let lines = caveat.into_iter().flat_map(move |caveat| text::wrapped("  ", caveat, width));
    lines.map(|line| line.dim())
}

fn figures(process: &ProcessRow, rates: &ProcessRates) -> [String; 4] {
    let labels = process.labels.iter().map(|(name, value)| format!("{name}={value}"));
    let user = process.user.iter().map(|user| format!("user={user}"));
    let bytes = |bytes: Option<u64>| or_dash(bytes.map(|bytes| bytes as f64), units::bytes);
    let mark = if rates.are_estimates { "~" } else { "" };
    [
        labels.chain(user).chain(process.devices.iter().cloned()).collect::<Vec<_>>().join("  "),
        format!(
            "step {}  data wait {}  last submission {}",
            or_dash(process.step_seconds, units::time),
            or_dash(process.data_wait_ratio, units::percent),
            or_dash(process.idle_seconds, |seconds| format!("{} ago", units::age(seconds)))
        ),
        format!(
            "memory {}  change in a minute {}  allocations {}",
            bytes(process.memory_bytes()),
            or_dash(process.memory_growth_bytes_per_second, text::growth_in_a_minute),
            bytes(process.allocated_bytes)
        ),
        format!(
            "launches/s {mark}{}  copied/s {mark}{}  waiting {}",
            or_dash(rates.launches_per_second, units::count),
            or_dash(rates.copied_bytes_per_second.map(f64::round), units::bytes),
            or_dash(rates.wait_ratio, units::percent)
        ),
    ]
}

fn errors(process: &ProcessRow, width: u16) -> Vec<Line<'static>> {
    let heading = match process.error_count {
        None => "ERRORS  not known".to_owned(),
        Some(0) => "ERRORS  none seen".to_owned(),
        Some(count) => format!("ERRORS  {count} seen"),
    };
    let mut lines = vec![Line::from(heading).bold()];
    let mut errors: Vec<_> = process.errors.iter().collect();
    errors.sort_by_key(|row| std::cmp::Reverse(row.count));
    for row in errors {
        lines.push(Line::from(format!("{:>12} {} in {}", row.count, row.error, row.api)).red());
    }
    lines.extend(caveat(process.errors_caveat.as_deref(), width));
    lines
}

fn kernels(process: &ProcessRow, rates: &ProcessRates, width: u16) -> Vec<Line<'static>> {
    let graphs = process.graph_launches.filter(|launches| *launches > 0);
    let heading = match (process.launches, graphs) {
        (None, _) if process.kernels.is_empty() => "KERNELS  not known".to_owned(),
        (_, None) if process.kernels.is_empty() => "KERNELS  none seen".to_owned(),
        (_, None) => "KERNELS".to_owned(),
        (_, Some(graphs)) => format!("KERNELS  {graphs} graph launches"),
    };
    let mut lines = vec![Line::from(heading).bold()];
    lines.extend(caveat(process.kernels_caveat.as_deref(), width));
    if !process.kernels.is_empty() {
        lines.push(Line::from(format!("{:>12} {:>8} NAME", "LAUNCHES", "A SECOND")).bold());
    }
    for kernel in &process.kernels {
        let rate = or_dash(rates.kernels.get(&kernel.name).copied(), units::count);
        lines.push(format!("{:>12} {rate:>8} {}", kernel.launches, kernel.name).into());
    }
    lines
}
