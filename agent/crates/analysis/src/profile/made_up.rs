//! Builds made-up live profiles for tests.

use warpwatch_model::capture::{
    Capture, GpuRef, Outcome, RangeSpan, Sample, SampleKind, SampleSubject, Span, SpanDetail,
    SpanKind, StringTable,
};
use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};

use super::verdict::ProfileVerdict;
use super::{ProfileAnalysis, prepare, text_report};

pub const GPU: &str = "GPU-a";
pub const MB: u64 = 1_000_000;
pub const OPTIMIZER: &str = "Optimizer.step#AdamW.step";
pub const FETCH: &str = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__";

#[derive(Clone, Copy)]
pub enum Step {
    /// Each number is microseconds, but for a copy's direction and bytes.
    Gap(u64),
    Launch(u64),
    Wait(u64),
    EventWait(u64),
    Load(u64),
    Allocate(u64),
    Transfer(u8, u64, u64),
    /// A short launch of the kernel with this name.
    Kernel(&'static str),
    /// A gap that is a range with this name.
    Marked(&'static str, u64),
}
use Step::{Allocate, EventWait, Gap, Kernel, Launch, Load, Marked, Transfer, Wait};

#[derive(Default)]
pub struct Job {
    pub capture: Capture,
    pub names: StringTable,
}

impl Job {
    /// One process, whose pid is 1, that repeats the steps.
    pub fn repeating(steps: &[Step]) -> Self {
        Self::default().with_process(1, &steps.repeat(200))
    }

    pub fn with_process(mut self, pid: u32, steps: &[Step]) -> Self {
        self.capture.info.processes.entry(pid).or_default();
        let mut start_ns = 0;
        for step in steps {
            let (kind, api, duration_us) = match *step {
                Gap(gap_us) => {
                    start_ns += gap_us * 1000;
                    continue;
                }
                Marked(name, us) => {
                    let (name, duration_ns) = (self.names.id(name), us * 1000);
                    let range = RangeSpan {
                        pid,
                        tid: pid,
                        name,
                        start_ns,
                        duration_ns,
                        is_unfinished: false,
                    };
                    start_ns = self.capture.ranges.push_mut(range).end_ns();
                    continue;
                }
                Kernel(_) => (SpanKind::Launch, "cuLaunchKernel", 5),
                Launch(us) => (SpanKind::Launch, "cuLaunchKernel", us),
                Wait(us) => (SpanKind::Wait, "cuStreamSynchronize", us),
                EventWait(us) => (SpanKind::Wait, "cuEventSynchronize", us),
                Load(us) => (SpanKind::Load, "cuModuleLoadData", us),
                Allocate(us) => (SpanKind::Allocate, "cuMemAlloc", us),
                Transfer(.., us) => (SpanKind::Copy, "cuMemcpyAsync", us),
            };
            let mut span = Span {
                kind,
                pid,
                tid: pid,
                start_ns,
                duration_ns: duration_us * 1000,
                outcome: Outcome::Success,
                api: self.names.id(api),
                gpu_ref: GpuRef::Uuid(self.names.id(GPU)),
                ..Span::default()
            };
            if let Kernel(name) = *step {
                span.name = self.names.id(name);
            }
            if let Transfer(direction, bytes, _) = *step {
                let (bytes, ends) = (Some(bytes), [None; 2]);
                span.detail =
                    SpanDetail::Transfer { direction, bytes, blocks_until_done: false, ends };
            }
            start_ns = self.capture.spans.push_mut(span).end_ns();
        }
        self.capture.info.end_ns = self.capture.info.end_ns.max(start_ns);
        self
    }

    pub fn with_utilization(mut self, subject: SampleSubject, value: f64) -> Self {
        let reading = SampleKind::Utilization;
        self.capture.samples.push(Sample { time_ns: 0, subject, reading, value });
        self
    }

    pub fn on_busy_gpu(self, share: f64) -> Self {
        self.with_utilization(SampleSubject::Gpu(GPU.into()), share)
    }

    pub fn with_own_share(self, share: f64) -> Self {
        self.with_utilization(SampleSubject::Process(1), share)
    }

    pub fn with_neighbour(mut self) -> Self {
        self.capture.diagnosis.get_or_insert_default().shared_gpus.insert(GPU.into());
        self
    }

    /// The last call of each process that has made any has not returned.
    pub fn in_calls(mut self) -> Self {
        let end_ns = self.capture.info.end_ns;
        for span in self.capture.spans.iter_mut().filter(|span| span.end_ns() == end_ns) {
            span.outcome = Outcome::Unfinished;
        }
        self
    }

    pub fn with_finding(mut self, kind: FindingKind, pid: Option<u32>, pids: &[u32]) -> Self {
        let (subject, summary) = (Subject { pid, ..Subject::default() }, kind.name());
        let finding = Finding::new(kind, Severity::Critical, subject, Default::default(), summary);
        let finding = Finding { pids: pids.to_vec(), ..finding.because("<seen>").advise("Act.") };
        self.capture.diagnosis.get_or_insert_default().findings.push(finding);
        self
    }

    pub fn finish(mut self) -> Capture {
        self.capture.names = self.names.list;
        prepare(&mut self.capture);
        self.capture
    }

    /// Checks the verdict, and returns the text report.
    #[track_caller]
    pub fn expect(self, verdict: ProfileVerdict) -> String {
        let analysis = ProfileAnalysis::of(&self.finish());
        let report = text_report(&analysis);
        assert_eq!(analysis.verdict, verdict, "{report}");
        report
    }
}
