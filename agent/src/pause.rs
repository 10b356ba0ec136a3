//! Lets an operator make the agent step aside. Each thread that holds on to a driver has a gate,
//! and says there whether it has let go.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::source::Source;
use crate::sys::Bell;

/// Stands in for "until told otherwise".
const LONG_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Released,
    Starting,
    Working,
    Gone,
}

#[derive(Default)]
struct State {
    /// `Some(None)` is a pause with no end.
    paused_until: Option<Option<Instant>>,
    gates: Vec<(Source, Standing, Arc<Bell>)>,
}

impl State {
    fn is_paused(&self) -> bool {
        self.paused_until.is_some_and(|end| end.is_none_or(|end| Instant::now() < end))
    }
}

#[derive(Clone, Default)]
pub struct Pause(Arc<Mutex<State>>);

impl Pause {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn gate(&self, source: Source) -> io::Result<Gate> {
        let (bell, mut state) = (Arc::new(Bell::new()?), self.state());
        state.gates.push((source, Standing::Starting, bell.clone()));
        Ok(Gate { pause: self.clone(), place: state.gates.len() - 1, bell })
    }

    /// Replaces any pause that is under way.
    pub fn begin(&self, length: Option<Duration>) {
        self.set(Some(length.and_then(|length| Instant::now().checked_add(length))));
    }

    pub fn end(&self) {
        self.set(None);
    }

    fn set(&self, paused_until: Option<Option<Instant>>) {
        let mut state = self.state();
        state.paused_until = paused_until;
        state.gates.iter().for_each(|(_, _, bell)| bell.ring());
    }

    /// Whether the agent is paused, and the sources that have not caught up with that.
    pub fn progress(&self) -> (bool, Vec<Source>) {
        let state = self.state();
        let is_paused = state.is_paused();
        let goal = if is_paused { Standing::Released } else { Standing::Working };
        let behind = state
            .gates
            .iter()
            .filter(|(_, standing, _)| ![goal, Standing::Gone].contains(standing));
        (is_paused, behind.map(|(source, ..)| *source).collect())
    }
}

/// Becomes readable when a pause is begun or ended.
pub struct Gate {
    pause: Pause,
    place: usize,
    bell: Arc<Bell>,
}

impl Gate {
    /// Whether the thread may take hold of its driver now.
    pub fn enter(&self) -> bool {
        self.bell.was_rung();
        let mut state = self.pause.state();
        let is_open = !state.is_paused();
        let standing = &mut state.gates[self.place].1;
        if is_open && *standing == Standing::Released {
            *standing = Standing::Starting;
        }
        is_open
    }

    pub fn is_closed(&self) -> bool {
        !self.enter()
    }

    /// The thread has had its first try since it entered.
    pub fn confirm_working(&self) {
        self.pause.state().gates[self.place].1 = Standing::Working;
    }

    pub fn confirm_released(&self) {
        self.pause.state().gates[self.place].1 = Standing::Released;
    }

    pub fn time_left(&self) -> Duration {
        match self.pause.state().paused_until {
            Some(Some(end)) => end.saturating_duration_since(Instant::now()),
            Some(None) => LONG_WAIT,
            None => Duration::ZERO,
        }
    }
}

impl AsFd for Gate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Drop for Gate {
    /// A thread that has panicked holds nothing, and will not come back.
    fn drop(&mut self) {
        self.pause.state().gates[self.place].1 = Standing::Gone;
    }
}
