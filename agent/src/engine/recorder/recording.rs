//! One open profile or trace.

use std::time::Duration;

use agent_common::event::Call;
use rustc_hash::FxHashMap;

use super::selection::Selection;
use super::{Bursts, Opening, Plan, describe};
use crate::capture::{
    Capture, Kind, Names, Outcome, Participant, Reading, Sample, Setting, Span, Subject,
};
use crate::devices::{Device, Figure};
use crate::engine::ProcessId;
use crate::engine::charge::Charge;
use crate::engine::process::{Process, Stage};
use crate::engine::tracker::Tracker;
use crate::host::ListedId;
use crate::probes::Returns;
use crate::records::{Record, Sender};
use crate::text;

/// A hot thread learns that it is watched at the kernel's next tick, which is 10 ms at most.
pub const SETTLING: Duration = Duration::from_millis(15);
/// For return probes. With classic links they take a second or so for each library.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// A profile whose command has not asked for this long has been abandoned.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// Spans that their commands have not fetched yet, shared among the profiles.
const MAX_UNREAD: usize = 1 << 19;
const MAX_UNDECIDED: usize = 1 << 16;
const MAX_PARTICIPANTS: usize = 2048;
const FIGURES: [(Figure, Reading); 4] = [
    (Figure::Utilization, Reading::Utilization),
    (Figure::Temperature, Reading::Temperature),
    (Figure::Power, Reading::Power),
    (Figure::MemoryUsed, Reading::DeviceMemory),
];

pub struct Recording {
    pub id: String,
    pub plan: Plan,
    pub selection: Selection,
    pub setting: Setting,
    pub names: Names,
    /// A profile's, until its command fetches them.
    pub unread: Capture,
    pub names_read: usize,
    /// A trace's.
    pub bursts: Bursts,
    pub spilled: u64,
    pub begun_at: Option<Duration>,
    pub heard_at: Duration,
    /// Fixed, so that a step of the clock moves no span against another.
    unix_offset: Duration,
    /// Those that are still in the tracker.
    members: FxHashMap<ProcessId, ListedId>,
    undecided: Vec<(ProcessId, Span)>,
    /// It can be later than the engine's clock, which is set before the ring is read.
    last_call_end_ns: u64,
    recorded: u64,
    room: usize,
}

impl Recording {
    pub fn new(opening: Opening, hostname: &str, now: Duration, unix_offset: Duration) -> Self {
        let Opening { id, correlation_id, scope, plan } = opening;
        Self {
            id,
            plan,
            selection: Selection::new(scope),
            setting: Setting {
                hostname: hostname.to_owned(),
                correlation_id,
                end_ns: u64::MAX,
                ..Setting::default()
            },
            names: Names::default(),
            unread: Capture::default(),
            names_read: 0,
            bursts: Bursts::default(),
            spilled: 0,
            begun_at: None,
            heard_at: now,
            unix_offset,
            members: FxHashMap::default(),
            undecided: Vec::new(),
            last_call_end_ns: 0,
            recorded: 0,
            room: MAX_UNREAD,
        }
    }

    pub fn is_profile(&self) -> bool {
        matches!(self.plan, Plan::Profile(_))
    }

    pub fn wants_results(&self) -> bool {
        self.is_profile() && self.unread.cut_short.is_none()
    }

    pub fn wants_readings(&self) -> bool {
        matches!(self.plan, Plan::Profile(plan) if plan.devices) && self.begun_at.is_some()
    }

    pub fn unix_ns(&self, time: Duration) -> u64 {
        (time + self.unix_offset).as_nanos() as u64
    }

    pub fn warn(&mut self, caveat: &str) {
        self.setting.caveats.insert(caveat.to_owned());
    }

    pub fn begin(&mut self, returns: Option<Returns>, now: Duration) {
        match returns {
            _ if self.begun_at.is_some() => return,
            None => self.warn("the probes were not running, so no driver call was seen"),
            Some(Returns::Ready) => {}
            Some(Returns::NotYet) if !self.is_profile() => {}
            Some(Returns::NotYet) if now < self.heard_at + LONGEST_WAIT => return,
            Some(_) => {
                self.warn("return probes could not be had, so calls lack results and durations")
            }
        }
        let start = if self.is_profile() { now + SETTLING } else { now };
        (self.begun_at, self.heard_at, self.setting.start_ns) =
            (Some(start), now, self.unix_ns(start));
        if let Plan::Profile(plan) = self.plan {
            self.setting.end_ns =
                plan.duration.map_or(u64::MAX, |length| self.unix_ns(start + length));
        }
    }

    pub fn has_expired(&self, now: Duration) -> bool {
        let patience = match &self.plan {
            Plan::Profile(_) => LONGEST_SILENCE,
            Plan::Trace(header) => header.timeout,
        };
        now.saturating_sub(self.heard_at) > patience || self.selection.has_lost_its_caller()
    }

    pub fn live_members(&self) -> impl Iterator<Item = ListedId> {
        let is_live =
            |id: &ListedId| self.setting.processes.get(&id.pid).is_some_and(|one| !one.has_exited);
        self.members.values().copied().filter(is_live)
    }

    pub fn live_pids(&self) -> impl Iterator<Item = u32> {
        self.selection.live_family().chain(self.live_members()).map(|id| id.pid)
    }

    pub fn take_call(&mut self, call: &Call, charge: &Charge, process: &Process) {
        self.take_span(call, charge, process, |span| span);
    }

    pub fn take_unfinished(&mut self, call: &Call, process: &Process, now: Duration) {
        let Some(charge) = process.driver.classify(call) else { return };
        // A call from before the probes were taken off may have returned unseen.
        if Duration::from_nanos(call.time_ns) >= process.interrupted_at {
            let duration_ns = (now.as_nanos() as u64).saturating_sub(call.time_ns);
            self.take_span(call, &charge, process, |span| Span {
                outcome: Outcome::Unfinished,
                duration_ns,
                ..span
            });
        }
    }

    fn take_span(
        &mut self,
        call: &Call,
        charge: &Charge,
        process: &Process,
        amend: impl Fn(Span) -> Span,
    ) {
        let is_member = self.members.contains_key(&process.id);
        let verdict = if is_member { Some(true) } else { self.selection.judge(process) };
        if verdict == Some(false) || self.begun_at.is_none() {
            return;
        }
        let in_full = self.is_profile();
        let mut span = amend(describe::call(call, charge, process, &mut self.names, in_full));
        span.start_ns = self.unix_ns(Duration::from_nanos(span.start_ns));
        if !self.overlaps(&span) {
            return;
        }
        self.last_call_end_ns = self.last_call_end_ns.max(span.end_ns());
        if !self.is_profile() {
            let start_ns = span.start_ns.max(self.setting.start_ns);
            (span.start_ns, span.duration_ns) = (start_ns, span.end_ns() - start_ns);
        }
        if verdict.is_none() {
            self.spilled += u64::from(self.undecided.len() >= MAX_UNDECIDED);
            self.undecided
                .extend((self.undecided.len() < MAX_UNDECIDED).then_some((process.id, span)));
        } else if is_member || self.admit(process) {
            self.add(span);
        }
    }

    fn overlaps(&self, span: &Span) -> bool {
        span.end_ns() >= self.setting.start_ns && span.start_ns <= self.setting.end_ns
    }

    fn participant(&mut self, pid: u32) -> Option<&mut Participant> {
        if self.setting.processes.len() >= MAX_PARTICIPANTS
            && !self.setting.processes.contains_key(&pid)
        {
            self.warn("there were over 2,048 processes, and the rest are left out");
            return None;
        }
        Some(self.setting.processes.entry(pid).or_default())
    }

    fn admit(&mut self, process: &Process) -> bool {
        let has_room = self.participant(process.id.pid).is_some();
        self.members.extend(has_room.then(|| (process.id, process.id.listed())));
        has_room
    }

    fn add(&mut self, span: Span) {
        let Plan::Profile(plan) = self.plan else { return self.bursts.add(&span) };
        let is_wanted = plan.memory
            || !matches!(span.kind, Kind::Allocate | Kind::Free)
            || span.error().is_some();
        if !is_wanted || self.unread.cut_short.is_some() {
            return;
        }
        let why = if self.recorded >= plan.max_events {
            format!("it reached its limit of {} events; --max-events sets that", plan.max_events)
        } else if self.unread.spans.len() >= self.room {
            "events came faster than the command could fetch them".to_owned()
        } else {
            self.recorded += 1;
            return self.unread.spans.push(span);
        };
        self.cut_short(why, span.start_ns);
    }

    fn cut_short(&mut self, why: String, at_ns: u64) {
        self.unread.cut_short.get_or_insert(why);
        self.setting.end_ns = at_ns.clamp(self.setting.start_ns, self.setting.end_ns);
    }

    /// In a profile, the silence would be taken for the job's.
    pub fn lose_probes(&mut self, now: Duration) {
        match self.is_profile() {
            true => self.cut_short("the agent was paused".to_owned(), self.unix_ns(now)),
            false => self.warn("the agent was paused, and saw no call meanwhile"),
        }
    }

    pub fn take_records(&mut self, sender: &Sender, records: &[Record], now: Duration) {
        let is_member = self.selection.includes(sender);
        if self.begun_at.is_none() || !(is_member || self.selection.is_of_tenant(sender)) {
            return;
        }
        let (arrived_ns, in_full) = (self.unix_ns(now), self.is_profile());
        for record in records {
            let is_addressed = record.correlation_id.as_ref() == Some(&self.setting.correlation_id);
            // A trace is of one operation, and a profile of all that its processes do.
            if !(is_addressed || (is_member && (in_full || record.correlation_id.is_none()))) {
                continue;
            }
            let span =
                describe::record(record, sender.id.pid, arrived_ns, &mut self.names, in_full);
            let is_timely =
                span.is_some_and(|span| self.overlaps(&span) && span.start_ns <= arrived_ns);
            let Some(span) = span.filter(|_| is_addressed || is_timely) else { continue };
            if !is_timely {
                self.warn("some records with its correlation id are of another time");
            }
            let Some(participant) = self.participant(sender.id.pid) else { return };
            if participant.comm.is_empty() {
                (participant.comm, participant.workload) =
                    (sender.comm.clone(), (*sender.workload).clone());
            }
            self.add(span);
        }
    }

    pub fn take_readings(&mut self, gpus: &[Device], now: Duration) {
        let time_ns = self.unix_ns(now);
        if !self.wants_readings()
            || time_ns > self.setting.end_ns
            || self.unread.samples.len() >= self.room
        {
            return;
        }
        for (gpu, uuid) in gpus.iter().filter_map(|gpu| Some((gpu, gpu.identity.uuid.as_ref()?))) {
            self.unread.samples.extend(FIGURES.iter().filter_map(|(figure, reading)| {
                let value = gpu.figures.get(*figure)?;
                Some(Sample {
                    time_ns,
                    subject: Subject::Gpu(uuid.clone()),
                    reading: *reading,
                    value,
                })
            }));
        }
    }

    /// Takes in processes that have come to match, and notes what has been learnt about them.
    pub fn tick(&mut self, tracker: &Tracker, profiles: usize) {
        self.room = MAX_UNREAD / profiles.max(1);
        self.selection.forget_the_dead(tracker.books.now);
        self.members.retain(|id, _| tracker.processes.contains_key(id));
        for process in tracker.processes.values().filter(|process| process.stage != Stage::Dormant)
        {
            let has_calls = || self.undecided.iter().any(|(id, _)| *id == process.id);
            let is_new = || {
                self.selection.judge(process) == Some(true)
                    && (process.exited_at.is_none() || has_calls())
            };
            if self.members.contains_key(&process.id) || (is_new() && self.admit(process)) {
                self.learn_about(process, tracker);
            }
        }
        for (id, span) in std::mem::take(&mut self.undecided) {
            if self.members.contains_key(&id) {
                self.add(span);
            } else if tracker
                .processes
                .get(&id)
                .is_some_and(|one| self.selection.judge(one).is_none())
            {
                self.undecided.push((id, span));
            }
        }
    }

    fn learn_about(&mut self, process: &Process, tracker: &Tracker) {
        let Some(participant) = self.participant(process.id.pid) else { return };
        participant.comm =
            process.comm.map_or("unknown".to_owned(), |comm| text::label_until_nul(&comm));
        participant.workload.clone_from(&process.labels);
        participant.has_exited = process.exited_at.is_some();
        for ordinal in process.driver.contexts.used_devices().map(Some).chain([None]) {
            let uuid = tracker.devices.uuid(process.gpu(ordinal));
            participant.gpus.extend(uuid.map(|uuid| (ordinal, uuid.to_string())));
        }
    }

    /// Ends the window, and says what is missing.
    pub fn conclude(&mut self, now: Duration) {
        let now_ns = self.unix_ns(now).max(self.last_call_end_ns);
        self.setting.end_ns = self.setting.end_ns.min(now_ns).max(self.setting.start_ns);
        let (missed, undecided) = (self.spilled + self.bursts.left_out, self.undecided.len());
        for (applies, caveat) in [
            (
                missed > 0,
                &*format!(
                    "{missed} calls came too fast to be recorded; a larger --ring-size may help"
                ),
            ),
            (
                undecided > 0,
                &format!(
                    "{undecided} calls are left out, since their processes' labels were not known yet"
                ),
            ),
            (self.names.has_overflowed, Names::OVERFLOW_CAVEAT),
            (
                self.selection.has_overflowed,
                "over 2,048 descendants were alive, and the rest are left out",
            ),
        ] {
            if applies {
                self.warn(caveat);
            }
        }
    }
}
