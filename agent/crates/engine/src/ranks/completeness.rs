//! Decides whether every one of a program's NCCL calls has been counted. Ranks are named by comparing
//! counts, so any doubt means no.

use std::time::Duration;

use warpwatch_model::probes::ProbeChange;

#[derive(Clone, Copy, Default)]
pub struct Completeness {
    has_gap: bool,
    /// When NCCL last got its probes while the process already had it mapped.
    attached_late_at: Option<Duration>,
    /// Whether the first NCCL call that was seen made a communicator.
    began_with_creation: Option<bool>,
    earliest_launch: Option<Duration>,
}

impl Completeness {
    /// The library's first user has it mapped before the probes are on. Every operation launches a
    /// kernel, so one that had launched nothing by then has missed none. The evidence is weighed
    /// anew each time, because the news of the attach and the calls can come in either order.
    pub fn is_complete(&self) -> bool {
        let has_missed_nothing = |attached_at| {
            self.began_with_creation == Some(true)
                && self.earliest_launch.is_none_or(|launched_at| launched_at > attached_at)
        };
        !self.has_gap && self.attached_late_at.is_none_or(has_missed_nothing)
    }

    /// Some call was missed, or may have been.
    pub fn note_gap(&mut self) {
        self.has_gap = true;
    }

    pub fn note_probe_change(&mut self, change: ProbeChange) {
        self.has_gap |= !change.has_probes_now;
        self.attached_late_at = self.attached_late_at.max(Some(change.at));
    }

    #[inline]
    pub fn note_nccl_call(&mut self, is_creation: bool) {
        self.began_with_creation.get_or_insert(is_creation);
    }

    pub fn has_nccl_calls(&self) -> bool {
        self.began_with_creation.is_some()
    }

    /// `at` is `None` for launches that spilled, which have no time.
    #[inline]
    pub fn note_launch(&mut self, at: Option<Duration>) {
        let earliest = self.earliest_launch.get_or_insert(at.unwrap_or_default());
        *earliest = at.map_or(*earliest, |at| at.min(*earliest));
    }

    /// A child can reach its parent's communicators, whose earlier calls are not among its own.
    pub fn for_child(&self) -> Self {
        let may_inherit = self.has_nccl_calls() || !self.is_complete();
        Self { attached_late_at: may_inherit.then_some(Duration::ZERO), ..Self::default() }
    }

    /// News of an attach can overtake the exec in the ring, and may be about the new program.
    pub fn for_new_program(&self) -> Self {
        Self { attached_late_at: self.attached_late_at, ..Self::default() }
    }
}
