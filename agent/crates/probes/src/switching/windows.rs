//! Opens and closes the windows in which one sampled process has its probes.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use agent_common::policy::{ApiSet, HitCounts, ProcessPolicy};
use anyhow::Result;
use warpwatch_runtime::sys;

use super::layout::WindowPoints;
use super::remover::{Remover, Urgency};
use super::shared_file::SharedFile;
use crate::links::{AttachPoint, Link, Linker, Program};
use crate::policy_maps::PolicyMaps;

/// The window's part in one of the process's libraries.
pub struct WindowLibrary {
    pub file: Arc<SharedFile>,
    pub points: WindowPoints,
    pub generation: u16,
    pub links: Vec<Link>,
}

pub struct Windows {
    pub pid: NonZeroU32,
    pub calls: ApiSet,
    pub libraries: Vec<WindowLibrary>,
    pub linker: Arc<Mutex<Linker>>,
    pub policies: Arc<Mutex<PolicyMaps>>,
    pub remover: Remover,
}

impl Windows {
    pub fn may_change_links(&self) -> bool {
        self.libraries.iter().all(|library| library.file.may_change_links())
    }

    /// Whether an attach would have to wait for another thread's.
    pub fn is_linker_busy(&self) -> bool {
        self.linker.try_lock().is_err()
    }

    /// Whether the calls' ends have exit probes, and not return probes.
    pub fn has_exit_probes(&self) -> bool {
        let mut ends = self.libraries.iter().flat_map(|library| &library.points.ends);
        ends.any(|point| point.program == Program::Exit)
    }

    pub fn hit_counts(&self) -> HitCounts {
        sys::lock(&self.policies).hit_counts(self.pid.get())
    }

    /// Has every trap in the sampled calls counted from now on, and no result awaited.
    pub fn count_hits(&self) {
        self.set_policy(ApiSet::default(), self.calls);
    }

    /// Lets the process's calls take the fast path again, on which they are not counted.
    pub fn stop_counting(&self) {
        sys::lock(&self.policies).end_windows(self.pid.get());
    }

    pub fn attach_entries(&mut self) -> Result<()> {
        self.attach(|points| &points.entries)
    }

    pub fn attach_ends(&mut self) -> Result<()> {
        self.attach(|points| &points.ends)?;
        let with_ends = self.libraries.iter().map(|library| library.points.with_ends);
        self.set_policy(with_ends.fold(ApiSet::default(), ApiSet::union), self.calls);
        Ok(())
    }

    /// A removal takes the breakpoints out at once and then waits, so all are begun together.
    pub fn close(&mut self) {
        self.count_hits();
        std::thread::scope(|scope| {
            for link in self.libraries.iter_mut().flat_map(|library| library.links.drain(..)) {
                // Without a thread, the link is dropped here.
                let thread = std::thread::Builder::new().name("unlink".into());
                let _ = thread.spawn_scoped(scope, move || drop(link));
            }
        });
    }

    fn attach(&mut self, choose: fn(&WindowPoints) -> &[AttachPoint]) -> Result<()> {
        for WindowLibrary { file, points, generation, links } in &mut self.libraries {
            let mut linker = sys::lock(&self.linker);
            let mut new = linker.attach(&file.file, choose(points), Some(self.pid), *generation)?;
            links.append(&mut new.0);
        }
        Ok(())
    }

    fn set_policy(&self, results: ApiSet, counted: ApiSet) {
        sys::lock(&self.policies).set_window(self.pid.get(), ProcessPolicy { results, counted });
    }
}

impl Drop for Windows {
    /// The manager waits for this, so a window that is still open is left to the remover.
    fn drop(&mut self) {
        self.stop_counting();
        for WindowLibrary { file, links, .. } in self.libraries.drain(..) {
            self.remover.remove(links, &file, Urgency::Now);
        }
    }
}
