//! Tracks when a GPU's NVML calls return, which tells a slow GPU from a hung one.
//!
//! Each GPU has a thread of its own. That thread's progress is a thread-local, so that any code
//! that calls NVML can update it without being handed a reference.

use std::cell::OnceCell;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use warpwatch_model::device::DeviceIdentity;
use warpwatch_runtime::sys::lock;

thread_local!(static THIS_THREAD: OnceCell<PollProgress> = const { OnceCell::new() });

/// What other threads can know about a GPU's poll before it has ended. Clones share one state.
#[derive(Clone)]
pub struct PollProgress(Arc<Mutex<ProgressState>>);

struct ProgressState {
    identity: DeviceIdentity,
    last_return: Instant,
    longest_finished_call: Duration,
}

impl PollProgress {
    pub fn new(gpu_index: u32) -> Self {
        Self(Arc::new(Mutex::new(ProgressState {
            identity: DeviceIdentity { index: gpu_index, ..DeviceIdentity::default() },
            last_return: Instant::now(),
            longest_finished_call: Duration::ZERO,
        })))
    }

    /// Makes this the progress that [`note_return`] and [`note_identity`] update on this thread.
    pub fn bind_to_this_thread(self) {
        THIS_THREAD.with(|cell| drop(cell.set(self)));
    }

    /// Starts the timing of a new poll.
    pub fn restart(&self) {
        let mut state = lock(&self.0);
        state.last_return = Instant::now();
        state.longest_finished_call = Duration::ZERO;
    }

    pub fn identity(&self) -> DeviceIdentity {
        lock(&self.0).identity.clone()
    }

    pub fn longest_finished_call(&self) -> Duration {
        lock(&self.0).longest_finished_call
    }

    /// The longest call of this poll, including the one that has not returned yet.
    pub fn longest_call(&self) -> Duration {
        let state = lock(&self.0);
        state.longest_finished_call.max(state.last_return.elapsed())
    }
}

fn update_this_thread(update: impl FnOnce(&mut ProgressState)) {
    THIS_THREAD.with(|cell| {
        if let Some(progress) = cell.get() {
            update(&mut lock(&progress.0));
        }
    });
}

/// Records that an NVML call on this thread has just returned.
pub fn note_return() {
    update_this_thread(|state| {
        state.longest_finished_call = state.longest_finished_call.max(state.last_return.elapsed());
        state.last_return = Instant::now();
    });
}

/// Records which GPU this thread reads, so that the GPU can be named even if it then hangs.
pub fn note_identity(identity: &DeviceIdentity) {
    update_this_thread(|state| state.identity.clone_from(identity));
}
