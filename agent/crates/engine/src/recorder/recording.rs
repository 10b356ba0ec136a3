//! One open profile or trace. A profile keeps a span for every call. A trace belongs to a
//! distributed trace, so it adds calls that lie close together up into a few bursts.

use std::collections::BTreeSet;
use std::time::Duration;

use agent_common::event::Call;
use warpwatch_model::capture::{
    Bursts, Capture, FinishedTrace, Outcome, RangeSpan, RecordingInfo, RecordingPlan,
    RecordingRequest, SETTLING_TIME, Span, StringTable, TraceHeader,
};
use warpwatch_model::device::Device;
use warpwatch_model::probes::ReturnProbes;
use warpwatch_model::process::ProcfsId;
use warpwatch_model::records::{Record, RecordSender};
use warpwatch_model::text;

use super::describe::{self, NameForm};
use super::members::Members;
use super::profile_buffer::ProfileBuffer;
use super::selection::Membership;
use super::window::Window;
use crate::classified_call::ClassifiedCall;
use crate::clock::Clock;
use crate::processes::process::TracedProcess;
use crate::processes::table::ProcessTable;
use crate::shared::SharedState;
use crate::steps::open_ranges::FinishedRange;

/// How long a profile waits for return probes. With classic links they take a second or so for
/// each library.
const RETURN_PROBES_LIMIT: Duration = Duration::from_secs(20);
/// A profile whose client has not fetched from it for this long has been abandoned.
const PROFILE_SILENCE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum RecordingKind {
    Profile,
    Trace,
}

enum Contents {
    Profile(ProfileBuffer),
    Trace(TraceHeader, Bursts),
}

pub struct Recording {
    pub id: String,
    pub correlation_id: String,
    hostname: String,
    window: Window,
    pub members: Members,
    contents: Contents,
    strings: StringTable,
    caveats: BTreeSet<String>,
    /// The calls of its processes that it could not keep.
    pub missed_calls: u64,
    /// When it opened or began, or its command last fetched from it.
    pub last_activity_at: Duration,
}

impl Recording {
    pub fn new(request: RecordingRequest, hostname: &str, clock: Clock) -> Self {
        Self {
            id: request.id,
            correlation_id: request.correlation_id,
            hostname: hostname.to_owned(),
            window: Window::new(clock),
            members: Members::new(request.scope),
            contents: match request.plan {
                RecordingPlan::Profile(plan) => Contents::Profile(ProfileBuffer::new(plan)),
                RecordingPlan::Trace(header) => Contents::Trace(header, Bursts::default()),
            },
            strings: StringTable::default(),
            caveats: BTreeSet::new(),
            missed_calls: 0,
            last_activity_at: clock.now,
        }
    }

    fn profile(&self) -> Option<&ProfileBuffer> {
        if let Contents::Profile(profile) = &self.contents { Some(profile) } else { None }
    }

    pub fn trace_header(&self) -> Option<&TraceHeader> {
        if let Contents::Trace(header, _) = &self.contents { Some(header) } else { None }
    }

    pub fn kind(&self) -> RecordingKind {
        if self.profile().is_some() { RecordingKind::Profile } else { RecordingKind::Trace }
    }

    /// A trace is also known by its correlation id and its trace id.
    pub fn is_known_as(&self, id: &str) -> bool {
        self.id == id
            || self
                .trace_header()
                .is_some_and(|header| self.correlation_id == id || header.trace_id == id)
    }

    pub fn has_begun(&self) -> bool {
        self.window.has_begun
    }

    pub fn needs_return_probes(&self) -> bool {
        self.profile().is_some_and(|profile| profile.cut_short.is_none())
    }

    pub fn wants_readings(&self) -> bool {
        self.has_begun() && self.profile().is_some_and(|profile| profile.plan.devices)
    }

    /// The processes whose CPU use a profile wants.
    pub fn processes_to_sample(&self) -> Vec<ProcfsId> {
        let wants_cpu = self.profile().is_some_and(|profile| profile.plan.cpu);
        if wants_cpu { self.members.live().collect() } else { Vec::new() }
    }

    /// Whether a profile has nothing more to record.
    pub fn is_over(&self, now: Duration) -> bool {
        self.window.time_ns(now) >= self.window.end_ns
            || self.profile().is_some_and(|profile| profile.cut_short.is_some())
            || self.members.selection.have_all_exited()
    }

    pub fn is_abandoned(&self, now: Duration) -> bool {
        let limit = self.trace_header().map_or(PROFILE_SILENCE_LIMIT, |header| header.timeout);
        now.saturating_sub(self.last_activity_at) > limit
            || self.members.selection.has_caller_exited()
    }

    pub fn add_caveat(&mut self, caveat: &str) {
        self.caveats.insert(caveat.to_owned());
    }

    /// Begins the window, unless a profile still has to wait for its return probes. `returns` is
    /// `None` if there are no probes.
    pub fn begin_if_ready(&mut self, returns: Option<ReturnProbes>, now: Duration) {
        if self.has_begun() {
            return;
        }
        match returns {
            None => self.add_caveat("the probes were not running, so no driver call was seen"),
            Some(ReturnProbes::Ready) => {}
            Some(ReturnProbes::NotYet) if self.kind() == RecordingKind::Trace => {}
            Some(ReturnProbes::NotYet) if now < self.last_activity_at + RETURN_PROBES_LIMIT => {
                return;
            }
            Some(_) => self.add_caveat(
                "return probes were not available, so calls lack results and durations",
            ),
        }
        self.last_activity_at = now;
        match &self.contents {
            Contents::Profile(profile) => {
                self.window.begin(now + SETTLING_TIME, profile.plan.duration)
            }
            Contents::Trace(..) => self.window.begin(now, None),
        }
    }

    pub fn add_call(&mut self, call: &Call, classified: &ClassifiedCall, process: &TracedProcess) {
        if let Some(span) = self.describe_call(call, classified, process) {
            self.add_call_span(span, process);
        }
    }

    /// Takes a call that has not returned when the recording closes.
    pub fn add_unfinished_call(&mut self, call: &Call, process: &TracedProcess, now: Duration) {
        if !process.may_have_returned_unseen(call)
            && let Some(classified) = process.driver.classify(call)
            && let Some(span) = self.describe_call(call, &classified, process)
        {
            let duration_ns = (now.as_nanos() as u64).saturating_sub(call.time_ns);
            self.add_call_span(Span { outcome: Outcome::Unfinished, duration_ns, ..span }, process);
        }
    }

    /// `None` for a call that is certainly not this recording's.
    fn describe_call(
        &mut self,
        call: &Call,
        classified: &ClassifiedCall,
        process: &TracedProcess,
    ) -> Option<Span> {
        if !self.has_begun() || self.members.membership(process) == Membership::No {
            return None;
        }
        let name_form = self.name_form();
        let span = describe::call(call, classified, process, &mut self.strings, name_form);
        Some(Span { start_ns: self.window.time_ns(Duration::from_nanos(call.time_ns)), ..span })
    }

    fn name_form(&self) -> NameForm {
        if self.kind() == RecordingKind::Profile { NameForm::Full } else { NameForm::Short }
    }

    fn add_call_span(&mut self, mut span: Span, process: &TracedProcess) {
        if !self.window.overlaps(&span) {
            return;
        }
        if self.kind() == RecordingKind::Trace {
            // A trace adds up time, so it takes only the part of a call that lies within it.
            let start_ns = span.start_ns.max(self.window.start_ns);
            span = Span { start_ns, duration_ns: span.end_ns() - start_ns, ..span };
        }
        if self.members.membership(process) == Membership::NotKnownYet {
            self.missed_calls += u64::from(!self.members.defer(process.id, span));
        } else if self.members.admit(process.id) {
            self.add_span(span);
        }
    }

    fn add_span(&mut self, span: Span) {
        match &mut self.contents {
            Contents::Profile(profile) => profile.add_span(span, &mut self.window),
            Contents::Trace(_, bursts) => bursts.add(&span),
        }
    }

    pub fn add_range(&mut self, range: &FinishedRange, process: &TracedProcess) {
        if let Some(span) = self.describe_range(range, process)
            && let Contents::Profile(profile) = &mut self.contents
        {
            profile.add_range(span, &mut self.window);
        }
    }

    /// Takes the ranges that are still open when the recording closes.
    pub fn add_unfinished_ranges(&mut self, process: &TracedProcess, now: Duration) {
        for range in process.ranges.iter().flat_map(|ranges| ranges.open_until(now)) {
            if let Some(span) = self.describe_range(&range, process)
                && let Contents::Profile(profile) = &mut self.contents
            {
                profile.add_range(RangeSpan { is_unfinished: true, ..span }, &mut self.window);
            }
        }
    }

    /// `None` for a range that is not this profile's. Ranges do not wait for a new process's labels,
    /// since without its first few it only has a whole step less.
    fn describe_range(
        &mut self,
        range: &FinishedRange,
        process: &TracedProcess,
    ) -> Option<RangeSpan> {
        let span = RangeSpan {
            pid: process.id.pid,
            tid: range.tid,
            start_ns: self.window.time_ns(range.began),
            duration_ns: range.duration.as_nanos() as u64,
            ..RangeSpan::default()
        };
        let is_wanted = self.kind() == RecordingKind::Profile
            && self.has_begun()
            && self.window.overlaps(&span.as_span())
            && self.members.membership(process) == Membership::Yes
            && self.members.admit(process.id);
        is_wanted.then(|| RangeSpan {
            name: self.strings.id(&text::label(range.name.as_bytes())),
            ..span
        })
    }

    /// A profile ends here, because the missing calls would make the job look idle.
    pub fn note_probes_unloaded(&mut self, now: Duration) {
        match &mut self.contents {
            Contents::Profile(profile) => {
                profile.end_early(
                    "the agent was paused",
                    self.window.time_ns(now),
                    &mut self.window,
                );
            }
            Contents::Trace(..) => {
                self.add_caveat("the agent was paused, and saw no call meanwhile")
            }
        }
    }

    /// Adds the records in which an application reports its own work on the GPU.
    pub fn add_records(&mut self, sender: &RecordSender, records: &[Record], clock: Clock) {
        let is_member = self.members.selection.includes(sender.id, &sender.workload);
        if !self.has_begun() || !(is_member || self.members.selection.is_same_tenant(sender)) {
            return;
        }
        let (arrived_ns, name_form) = (self.window.time_ns(clock.now), self.name_form());
        for record in records {
            let is_addressed = record.correlation_id.as_ref() == Some(&self.correlation_id);
            // A trace is of one operation, and a profile of all that its processes do.
            let is_relevant =
                self.kind() == RecordingKind::Profile || record.correlation_id.is_none();
            if !(is_addressed || (is_member && is_relevant)) {
                continue;
            }
            let start_ns = match record.start_ns {
                Some(unix_ns) => self.window.wall_time_ns(unix_ns, clock),
                None => arrived_ns.saturating_sub(record.duration_ns),
            };
            let span =
                describe::record(record, sender.id.pid, start_ns, &mut self.strings, name_form);
            let Some(span) = span else { continue };
            if !self.window.overlaps(&span) || start_ns > arrived_ns {
                if !is_addressed {
                    continue;
                }
                self.add_caveat(
                    "some records with its correlation id are from outside the time that it covers",
                );
            }
            let Some(recorded) = self.members.entry(sender.id.pid) else { return };
            if recorded.comm.is_empty() {
                recorded.comm.clone_from(&sender.comm);
                recorded.workload.clone_from(&sender.workload);
            }
            self.add_span(span);
        }
    }

    pub fn add_readings(&mut self, gpus: &[Device], now: Duration) {
        self.members.add_listed(gpus);
        let time_ns = self.window.time_ns(now);
        if self.wants_readings()
            && time_ns <= self.window.end_ns
            && let Contents::Profile(profile) = &mut self.contents
        {
            profile.add_readings(gpus, time_ns, |pid| self.members.recorded.contains_key(&pid));
        }
    }

    pub fn tick(&mut self, processes: &ProcessTable, shared: &SharedState, open_profiles: usize) {
        if let Contents::Profile(profile) = &mut self.contents {
            profile.share_capacity(open_profiles);
        }
        for span in self.members.update(processes, shared) {
            self.add_span(span);
        }
    }

    /// Ends the window, notes what is missing, and returns the window's length in nanoseconds.
    pub fn close(&mut self, now: Duration) -> u64 {
        self.window.end_by(self.window.time_ns(now));
        let mut missed = self.missed_calls;
        if let Contents::Trace(_, bursts) = &self.contents {
            missed += bursts.left_out;
        }
        if missed > 0 {
            self.add_caveat(&format!(
                "{missed} calls came too fast to be recorded; a larger --ring-size may help"
            ));
        }
        let undecided = self.members.undecided_spans();
        if undecided > 0 {
            self.add_caveat(&format!(
                "{undecided} calls are left out, since their processes' labels were not known yet"
            ));
        }
        if self.strings.has_overflowed {
            self.add_caveat(StringTable::OVERFLOW_CAVEAT);
        }
        if self.members.selection.has_overflowed {
            self.add_caveat("over 2,048 descendants were alive, and the rest are left out");
        }
        self.window.end_ns - self.window.start_ns
    }

    pub fn info(&self) -> RecordingInfo {
        let mut caveats = self.caveats.clone();
        if self.members.has_overflowed {
            caveats.insert("there were over 2,048 processes, and the rest are left out".to_owned());
        }
        RecordingInfo {
            hostname: self.hostname.clone(),
            correlation_id: self.correlation_id.clone(),
            start_ns: self.window.start_ns,
            end_ns: self.window.end_ns,
            processes: self.members.recorded.clone(),
            caveats,
        }
    }

    /// What a profile has gathered since the last call.
    pub fn drain_unread(&mut self) -> Capture {
        let info = self.info();
        match &mut self.contents {
            Contents::Profile(profile) => profile.drain_unread(info, &self.strings),
            Contents::Trace(..) => Capture { info, ..Capture::default() },
        }
    }

    /// `None` for a profile.
    pub fn into_trace(self) -> Option<FinishedTrace> {
        let info = self.info();
        let selects_one_job = self.members.selection.is_one_job();
        let Contents::Trace(header, bursts) = self.contents else { return None };
        Some(FinishedTrace { header, info, names: self.strings.list, bursts, selects_one_job })
    }
}
