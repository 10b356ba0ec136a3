//! Names the lines of the plots, and gives a GPU or a process the same look in all of them.

use std::collections::{BTreeMap, BTreeSet};

use warpwatch_model::capture::{Capture, SampleSubject};

use super::figure::MAX_LINES;

pub struct Legend<'a> {
    capture: &'a Capture,
    gpus: Vec<SampleSubject>,
    processes: Vec<SampleSubject>,
    /// The key is a GPU's UUID.
    pids_by_gpu: BTreeMap<&'a str, BTreeSet<u32>>,
}

impl<'a> Legend<'a> {
    pub fn new<'b>(
        capture: &'a Capture,
        subjects: impl Iterator<Item = &'b SampleSubject>,
    ) -> Self {
        let subjects: BTreeSet<_> = subjects.cloned().collect();
        let (gpus, processes) =
            subjects.into_iter().partition(|subject| matches!(subject, SampleSubject::Gpu(_)));
        let listed = (capture.info.processes.iter())
            .flat_map(|(pid, process)| process.gpus.values().map(|uuid| (uuid.as_str(), *pid)));
        let called = capture.spans.iter().filter_map(|span| Some((capture.gpu(span)?, span.pid)));
        let mut pids_by_gpu = BTreeMap::<_, BTreeSet<_>>::new();
        for (uuid, pid) in listed.chain(called) {
            pids_by_gpu.entry(uuid).or_default().insert(pid);
        }
        Self { capture, gpus, processes, pids_by_gpu }
    }

    /// A profile does not have the GPUs' indexes, so a GPU is named after the process that uses it,
    /// as in `GPU of python 4242 (5f0c1e2a)`.
    pub fn label(&self, subject: &SampleSubject) -> String {
        let uuid = match subject {
            SampleSubject::Process(pid) => return self.process_label(*pid),
            SampleSubject::Gpu(uuid) => uuid,
        };
        let id = short_id(uuid);
        match self.pids_by_gpu.get(uuid.as_str()).map(Vec::from_iter).as_deref() {
            None => format!("GPU {id}"),
            Some([pid]) => format!("GPU of {} ({id})", self.process_label(**pid)),
            Some(pids) => format!("GPU of {} processes ({id})", pids.len()),
        }
    }

    fn process_label(&self, pid: u32) -> String {
        match self.capture.info.processes.get(&pid).filter(|process| !process.comm.is_empty()) {
            Some(process) => format!("{} {pid}", process.comm),
            None => format!("process {pid}"),
        }
    }

    /// The result is `None` if there are more GPUs, or more processes, than styles.
    pub fn style(&self, subject: &SampleSubject) -> Option<usize> {
        let alike = match subject {
            SampleSubject::Gpu(_) => &self.gpus,
            SampleSubject::Process(_) => &self.processes,
        };
        alike.binary_search(subject).ok().filter(|_| alike.len() <= MAX_LINES)
    }
}

/// Returns the first group of digits of a UUID, which is enough to find it in `nvidia-smi -L`.
fn short_id(uuid: &str) -> &str {
    let id = uuid.strip_prefix("GPU-").unwrap_or(uuid);
    match id.split_once('-') {
        Some((first, _)) if first.len() == 8 => first,
        _ => id,
    }
}
