//! The spans and samples that a profile has gathered, until its command fetches them.

use std::collections::BTreeMap;

use warpwatch_model::capture::{
    Capture, ProfilePlan, RangeSpan, RecordingInfo, Sample, SampleKind, SampleSubject, Span,
    SpanKind, StringTable,
};
use warpwatch_model::device::{Device, Figure};

use super::window::Window;

/// How many spans all profiles together may hold unread, and as many samples.
const MAX_UNREAD: usize = 1 << 19;
const SAMPLED_FIGURES: [(Figure, SampleKind); 4] = [
    (Figure::Utilization, SampleKind::Utilization),
    (Figure::Temperature, SampleKind::Temperature),
    (Figure::Power, SampleKind::Power),
    (Figure::MemoryUsed, SampleKind::DeviceMemory),
];

pub struct ProfileBuffer {
    pub plan: ProfilePlan,
    spans: Vec<Span>,
    ranges: Vec<RangeSpan>,
    samples: Vec<Sample>,
    /// How many of the recording's strings the command has fetched.
    strings_read: usize,
    events_recorded: u64,
    /// This profile's share of [`MAX_UNREAD`].
    capacity: usize,
    /// Why the profile ended before it was meant to.
    pub cut_short: Option<String>,
}

impl ProfileBuffer {
    pub fn new(plan: ProfilePlan) -> Self {
        Self {
            plan,
            spans: Vec::new(),
            ranges: Vec::new(),
            samples: Vec::new(),
            strings_read: 0,
            events_recorded: 0,
            capacity: MAX_UNREAD,
            cut_short: None,
        }
    }

    pub fn share_capacity(&mut self, open_profiles: usize) {
        self.capacity = MAX_UNREAD / open_profiles.max(1);
    }

    pub fn add_span(&mut self, span: Span, window: &mut Window) {
        let is_memory_call = matches!(span.kind, SpanKind::Allocate | SpanKind::Free);
        let is_wanted = self.plan.memory || !is_memory_call || span.error().is_some();
        if is_wanted && self.take_room(span.start_ns, window) {
            self.spans.push(span);
        }
    }

    pub fn add_range(&mut self, range: RangeSpan, window: &mut Window) {
        // A range is known only at its end, and all calls until then have been kept.
        if self.take_room(range.end_ns(), window) {
            self.ranges.push(range);
        }
    }

    /// A profile that has no room for an event ends there, since a gap would pass for idleness.
    fn take_room(&mut self, at_ns: u64, window: &mut Window) -> bool {
        if self.cut_short.is_some() {
            return false;
        }
        let limit = self.plan.max_events;
        if self.events_recorded >= limit {
            let why = format!("it reached its limit of {limit} events; --max-events sets that");
            self.end_early(&why, at_ns, window);
        } else if self.spans.len() + self.ranges.len() >= self.capacity {
            self.end_early("events came faster than the command could fetch them", at_ns, window);
        } else {
            self.events_recorded += 1;
        }
        self.cut_short.is_none()
    }

    pub fn end_early(&mut self, why: &str, at_ns: u64, window: &mut Window) {
        self.cut_short.get_or_insert_with(|| why.to_owned());
        window.end_by(at_ns);
    }

    pub fn add_readings(&mut self, gpus: &[Device], time_ns: u64, is_member: impl Fn(u32) -> bool) {
        if self.samples.len() >= self.capacity {
            return;
        }
        for gpu in gpus {
            let Some(uuid) = &gpu.identity.uuid else { continue };
            for (figure, reading) in SAMPLED_FIGURES {
                if let Some(value) = gpu.figures.get(figure) {
                    let subject = SampleSubject::Gpu(uuid.clone());
                    self.samples.push(Sample { time_ns, subject, reading, value });
                }
            }
        }
        // A process on several GPUs gets the figure of the one that it keeps busiest.
        let mut utilizations = BTreeMap::<u32, f64>::new();
        for listed in gpus.iter().flat_map(|gpu| gpu.processes.iter().flatten()) {
            if let (Some(info), Some(ratio)) = (&listed.info, listed.utilization)
                && is_member(info.id.pid)
            {
                let highest = utilizations.entry(info.id.pid).or_default();
                *highest = highest.max(ratio);
            }
        }
        self.samples.extend(utilizations.into_iter().map(|(pid, value)| Sample {
            time_ns,
            subject: SampleSubject::Process(pid),
            reading: SampleKind::Utilization,
            value,
        }));
    }

    pub fn drain_unread(&mut self, info: RecordingInfo, strings: &StringTable) -> Capture {
        let names = strings.list[self.strings_read..].to_vec();
        self.strings_read += names.len();
        Capture {
            info,
            names,
            spans: std::mem::take(&mut self.spans),
            ranges: std::mem::take(&mut self.ranges),
            samples: std::mem::take(&mut self.samples),
            has_allocations: self.plan.memory,
            cut_short: self.cut_short.clone(),
            ..Capture::default()
        }
    }
}
