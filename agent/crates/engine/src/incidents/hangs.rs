//! Follows each hang that the diagnosis reports to its end, and keeps its incident up to date.

use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::incident::{HangEnding, HangReport, Incident, IncidentKind};
use warpwatch_model::process::{ProcessId, ProcfsId};

use super::gpu_user::GpuUser;
use super::hang_repeats::{is_graver, may_repeat};
use super::surroundings::Surroundings;
use super::table::{Announcement, Entry, IncidentTable, add_pid};

/// The rank that the others wait for can be told one poll of NVML after they are found stuck.
const ANNOUNCED_AFTER: Duration = Duration::from_secs(6);
/// A hang in which nothing changes has its duration stored this often.
const DURATION_INTERVAL_SECONDS: f64 = 30.0;
/// A watchdog aborts a rank's waits, so the rank seems to go on for a moment before it exits.
const TIME_TO_EXIT: Duration = Duration::from_secs(20);
/// A side thread that launches once a second makes fewer than this between two reports.
const LAUNCHES_OF_WORK: u64 = 20;
/// After this long without a report or a sign of its end, the agent has lost sight of a hang.
const LOST_AFTER: Duration = Duration::from_secs(120);

struct StuckProcess {
    id: ProcfsId,
    /// This is `None` if it has made no call since the agent started.
    traced: Option<ProcessId>,
    launches: u64,
    exited_at: Option<Duration>,
}

/// One time that a job hangs. All times but the report's are on the monotonic clock.
struct OpenHang {
    /// This is `None` if the incident was refused.
    incident: Option<String>,
    fold_key: String,
    report: HangReport,
    stuck: Vec<StuckProcess>,
    /// The incident as it was before this time was folded into it.
    earlier: Option<Box<Incident>>,
    found_at: Duration,
    reported_at: Duration,
    /// Since when it has been missing from the reports.
    cleared_at: Option<Duration>,
    /// The first sign of progress since its last report, and whether real work has followed.
    resumed_at: Option<Duration>,
    has_worked: bool,
}

#[derive(Default)]
pub struct Hangs(Vec<OpenHang>);

impl Hangs {
    /// Takes all the hangs of a snapshot from `seen_at`.
    pub fn note_reports(
        &mut self,
        reports: Vec<HangReport>,
        seen_at: Duration,
        around: &Surroundings,
        table: &mut IncidentTable,
    ) {
        let traced: FxHashMap<_, _> =
            around.processes.iter().map(|process| (process.id.procfs_id(), process)).collect();
        let exits = around.exit_times();
        let mut earlier = std::mem::take(&mut self.0);
        for report in reports {
            let user = report.stuck.first().and_then(|id| match traced.get(id) {
                Some(process) => Some(GpuUser::of_traced(process)),
                None => around.listed_user(*id),
            });
            let new = new_incident(&report, user.as_ref());
            let is_same = |open: &OpenHang| {
                open.fold_key == new.fold_key
                    || open.stuck.iter().any(|process| report.stuck.contains(&process.id))
            };
            // The snapshot is older than the exits, or a second hang of one job adds nothing.
            let is_over =
                !report.stuck.is_empty() && report.stuck.iter().all(|id| exits.contains_key(id));
            if is_over || self.0.iter().any(is_same) {
                continue;
            }
            let mut known =
                earlier.iter().position(is_same).map(|index| earlier.swap_remove(index));
            if let Some(mut before) = known.take_if(|open| open.has_begun_anew(&report)) {
                let has_exited = before.stuck.iter().all(|process| process.exited_at.is_some());
                let ending = if has_exited { HangEnding::Exited } else { HangEnding::WentOn };
                before.end(ending, around, table);
            }
            if let Some(folded) = known.take_if(|open| open.is_wrongly_folded(&report)) {
                folded.withdraw(table);
            }
            let mut open = known.unwrap_or_else(|| OpenHang::begin(new, &report, around, table));
            open.take_report(report, seen_at);
            open.stuck = Vec::from_iter(open.report.stuck.iter().map(|id| StuckProcess {
                id: *id,
                traced: traced.get(id).map(|process| process.id),
                launches:
                    traced.get(id).map_or(0, |one| one.activity.progress.history.totals.launches),
                exited_at: exits.get(id).copied(),
            }));
            open.update(None, seen_at, around, table);
            self.0.push(open);
        }
        for mut open in earlier {
            open.cleared_at.get_or_insert(seen_at);
            self.0.push(open);
        }
    }

    /// This has to come before exited processes are removed.
    pub fn end_turn(&mut self, around: &Surroundings, table: &mut IncidentTable) {
        self.0.retain_mut(|open| {
            open.watch(around);
            let ending = open.ending(around.clock.now);
            if let Some(ending) = ending {
                open.end(ending, around, table);
            } else if around.clock.since(open.found_at) >= ANNOUNCED_AFTER
                && let Some(entry) = open.entry(table)
            {
                entry.announce();
            }
            ending.is_none()
        });
    }
}

/// Two reports of one hang give nearly the same time for its start.
fn is_later(since_seconds: f64, earlier_seconds: f64) -> bool {
    since_seconds > earlier_seconds + 1.0
}

fn new_incident(report: &HangReport, user: Option<&GpuUser>) -> Incident {
    let since = Duration::try_from_secs_f64(report.since_timestamp_seconds).unwrap_or_default();
    let bare = user.map(|user| user.incident(IncidentKind::Hang, since));
    let bare = bare.unwrap_or_else(|| Incident {
        kind: IncidentKind::Hang,
        timestamp_seconds: since.as_secs_f64(),
        last_timestamp_seconds: since.as_secs_f64(),
        count: 1,
        workload: report.workload.clone(),
        fold_key: report.uuids.join(" "),
        ..Incident::default()
    });
    Incident { uuid: report.uuids.first().cloned(), uuids: report.uuids.clone(), ..bare }
}

impl OpenHang {
    fn begin(
        new: Incident,
        report: &HangReport,
        around: &Surroundings,
        table: &mut IncidentTable,
    ) -> Self {
        let mut open = Self {
            incident: None,
            fold_key: new.fold_key.clone(),
            report: report.clone(),
            stuck: Vec::new(),
            earlier: None,
            found_at: around.clock.now,
            reported_at: around.clock.now,
            cleared_at: None,
            resumed_at: None,
            has_worked: false,
        };
        let Some(entry) = table.find_repeated(&new, |old| may_repeat(old, report)) else {
            open.incident = table.add(new, Announcement::NotYet, around.clock);
            return open;
        };
        let old = entry.change();
        open.incident = Some(old.id.clone());
        let old_since = old.last_timestamp_seconds - old.duration_seconds.unwrap_or_default();
        // After a pause or a restart, a process that is still stuck seems to have just stopped.
        let goes_on = old.ending == Some(HangEnding::Unknown)
            && report.stuck.first().is_none_or(|id| old.pids.contains(&id.pid))
            && !(report.has_seen_progress && is_later(new.timestamp_seconds, old_since));
        if goes_on {
            open.report.since_timestamp_seconds = old_since;
            open.report.waited_for.clone_from(&old.waited_for);
            open.report.waiting.clone_from(&old.waiting);
            if !old.waited_for.is_empty() {
                open.report.verdict.clone_from(&old.verdict);
                open.report.summary.clone_from(&old.summary);
                open.report.evidence.clone_from(&old.evidence);
            }
        } else {
            open.earlier = Some(Box::new(old.clone()));
            old.count = old.count.saturating_add(1);
            old.duration_seconds = None;
        }
        open
    }

    /// Whether the first report that names a rank shows it to be no repeat.
    fn is_wrongly_folded(&self, report: &HangReport) -> bool {
        self.report.waited_for.is_empty()
            && self.earlier.as_ref().is_some_and(|earlier| !may_repeat(earlier, report))
    }

    fn withdraw(self, table: &mut IncidentTable) {
        if let Some((entry, earlier)) = self.entry(table).zip(self.earlier) {
            *entry.change() = *earlier;
        }
    }

    fn entry<'a>(&self, table: &'a mut IncidentTable) -> Option<&'a mut Entry> {
        table.get_mut(self.incident.as_deref()?)
    }

    /// Whether the job has got on, or has been started again, and now hangs once more.
    fn has_begun_anew(&self, report: &HangReport) -> bool {
        let has_exited = self.stuck.iter().all(|process| process.exited_at.is_some());
        is_later(report.since_timestamp_seconds, self.report.since_timestamp_seconds)
            && !self.stuck.is_empty()
            && (self.resumed_at.is_some() || has_exited)
    }

    /// While a watchdog ends the ranks one by one, the reports say less than the earlier ones did.
    fn take_report(&mut self, mut new: HangReport, seen_at: Duration) {
        let old = &mut self.report;
        new.since_timestamp_seconds = old.since_timestamp_seconds;
        let has_lost_name = new.waited_for.is_empty() && !old.waited_for.is_empty();
        if !new.may_be_healthy && (has_lost_name || new.ranks().count() < old.ranks().count()) {
            old.fill_stacks_from(&new);
            old.stuck = new.stuck;
        } else {
            new.fill_stacks_from(old);
            *old = new;
        }
        (self.reported_at, self.cleared_at) = (seen_at, None);
        (self.resumed_at, self.has_worked) = (None, false);
    }

    fn watch(&mut self, around: &Surroundings) {
        for stuck in &mut self.stuck {
            if stuck.traced.is_none() && self.cleared_at.is_some() {
                let mut all = around.processes.iter().map(|process| process.id);
                stuck.traced = all.find(|id| id.procfs_id() == stuck.id);
            }
            let Some(process) = stuck.traced.and_then(|id| around.processes.get(id)) else {
                if stuck.exited_at.is_none() && around.has_left_its_gpus(stuck.id, self.reported_at)
                {
                    stuck.exited_at = Some(self.cleared_at.unwrap_or(around.clock.now));
                }
                continue;
            };
            stuck.exited_at = stuck.exited_at.or(process.exited_at);
            let work = &process.activity.progress.history;
            let progress = work.last_progress.filter(|at| *at > self.reported_at);
            self.resumed_at = self.resumed_at.or(progress);
            self.has_worked |= work.totals.launches >= stuck.launches + LAUNCHES_OF_WORK;
        }
    }

    fn ending(&self, now: Duration) -> Option<HangEnding> {
        let has_exited =
            !self.stuck.is_empty() && self.stuck.iter().all(|process| process.exited_at.is_some());
        let cleared_for = self.cleared_at.map(|at| now.saturating_sub(at));
        if self.has_worked && (has_exited || cleared_for.is_some()) {
            Some(HangEnding::WentOn)
        } else if has_exited {
            Some(HangEnding::Exited)
        } else if self.resumed_at.is_some() && cleared_for >= Some(TIME_TO_EXIT) {
            Some(HangEnding::WentOn)
        } else {
            // Without a process to watch, the end of a hang cannot be told from a gap in NVML's figures.
            let is_untold = self.stuck.is_empty() && cleared_for.is_some();
            (is_untold || now >= self.reported_at + LOST_AFTER).then_some(HangEnding::Unknown)
        }
    }

    fn end(&mut self, ending: HangEnding, around: &Surroundings, table: &mut IncidentTable) {
        let ended_at = match ending {
            HangEnding::WentOn => self.resumed_at,
            HangEnding::Exited => self.stuck.iter().filter_map(|process| process.exited_at).max(),
            HangEnding::Unknown => None,
        };
        self.update(Some(ending), ended_at.unwrap_or(self.reported_at), around, table);
    }

    /// Writes into the incident that the hang has lasted until this time.
    fn update(
        &mut self,
        ending: Option<HangEnding>,
        until: Duration,
        around: &Surroundings,
        table: &mut IncidentTable,
    ) {
        let Some(entry) = self.entry(table) else { return };
        let (report, until) = (&self.report, around.clock.to_unix(until).as_secs_f64());
        entry.keep_from(until);
        if ending.is_some() || !report.waited_for.is_empty() {
            entry.announce();
        }
        let (old, duration) = (entry.get(), (until - report.since_timestamp_seconds).max(0.0));
        if let Some(ending) = ending
            && let Some(earlier) = self.earlier.take()
            && !is_graver(report, duration, ending, &earlier)
        {
            let (count, pids) = (old.count, old.pids.clone());
            *entry.change() = Incident { count, pids, last_timestamp_seconds: until, ..*earlier };
            return;
        }
        // The evidence has ages in it, and so differs in every report.
        let is_same = (&old.verdict, &old.waited_for, &old.waiting, old.ending)
            == (&report.verdict, &report.waited_for, &report.waiting, ending)
            && old.duration_seconds.is_some_and(|old| duration < old + DURATION_INTERVAL_SECONDS);
        if is_same && ending.is_none() {
            return;
        }
        let incident = entry.change();
        incident.verdict.clone_from(&report.verdict);
        incident.summary.clone_from(&report.summary);
        incident.evidence.clone_from(&report.evidence);
        incident.waited_for.clone_from(&report.waited_for);
        incident.waiting.clone_from(&report.waiting);
        incident.last_timestamp_seconds = until;
        (incident.duration_seconds, incident.ending) = (Some(duration), ending);
        for rank in report.ranks() {
            add_pid(&mut incident.pids, rank.pid);
        }
    }
}
