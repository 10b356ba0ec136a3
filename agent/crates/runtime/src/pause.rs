//! Lets an operator make the agent let go of the drivers, and tells when that has happened.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sys::{self, Waker};

/// A pause with no end is looked at again after this long.
const LONG_WAIT: Duration = Duration::from_secs(3600);

/// Where a collector that holds a driver stands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Starting,
    /// It has made its first attempt to read its source since it started or resumed.
    Started,
    Released,
    Stopped,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Running,
    PausedUntil(Instant),
    PausedUntilResumed,
}

struct PausableCollector {
    name: String,
    phase: Phase,
    /// What it could not let go of in the last pause, although it is done trying.
    left_behind: Option<String>,
    waker: Arc<Waker>,
}

#[derive(Default)]
struct PauseState {
    mode: Mode,
    is_stopping: bool,
    collectors: Vec<PausableCollector>,
}

impl PauseState {
    fn time_left(&self) -> Duration {
        match self.mode {
            Mode::Running => Duration::ZERO,
            Mode::PausedUntil(end) => end.saturating_duration_since(Instant::now()),
            Mode::PausedUntilResumed => LONG_WAIT,
        }
    }

    fn wake_collectors(&self) {
        self.collectors.iter().for_each(|collector| collector.waker.wake());
    }
}

pub struct PauseProgress {
    pub is_paused: bool,
    /// The names of the collectors that have not let go yet, or not resumed yet.
    pub lagging: Vec<String>,
    /// What the collectors that have let go had to leave in place.
    pub left_behind: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Pause(Arc<Mutex<PauseState>>);

impl Pause {
    /// Replaces any pause that is under way.
    pub fn begin(&self, length: Option<Duration>) {
        let end = length.and_then(|length| Instant::now().checked_add(length));
        self.set_mode(end.map_or(Mode::PausedUntilResumed, Mode::PausedUntil));
    }

    pub fn end(&self) {
        self.set_mode(Mode::Running);
    }

    fn set_mode(&self, mode: Mode) {
        let mut state = sys::lock(&self.0);
        state.mode = mode;
        state.wake_collectors();
    }

    pub fn progress(&self) -> PauseProgress {
        let state = sys::lock(&self.0);
        let is_paused = !state.time_left().is_zero();
        let goal = if is_paused { Phase::Released } else { Phase::Started };
        let lagging = state.collectors.iter().filter(|collector| collector.phase != goal);
        let left_behind = state
            .collectors
            .iter()
            .filter(|_| is_paused)
            .filter_map(|collector| collector.left_behind.clone());
        PauseProgress {
            is_paused,
            left_behind: left_behind.collect(),
            lagging: lagging.map(|collector| collector.name.clone()).collect(),
        }
    }

    pub(crate) fn begin_stopping(&self) {
        let mut state = sys::lock(&self.0);
        state.is_stopping = true;
        state.wake_collectors();
    }

    pub(crate) fn have_all_stopped(&self) -> bool {
        sys::lock(&self.0).collectors.iter().all(|collector| collector.phase == Phase::Stopped)
    }

    pub(crate) fn add_collector(&self, name: String) -> io::Result<PauseListener> {
        let waker = Arc::new(Waker::new()?);
        let mut state = sys::lock(&self.0);
        state.collectors.push(PausableCollector {
            name,
            phase: Phase::Starting,
            left_behind: None,
            waker: waker.clone(),
        });
        Ok(PauseListener { pause: self.clone(), index: state.collectors.len() - 1, waker })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RequestedState {
    Run,
    /// It comes with the time after which the pause may have ended by itself.
    Pause(Duration),
    Stop,
}

/// One collector's view of the pause.
pub(crate) struct PauseListener {
    pause: Pause,
    index: usize,
    /// This is woken when a pause is begun or ended, and when the agent stops.
    pub waker: Arc<Waker>,
}

impl PauseListener {
    pub fn requested_state(&self) -> RequestedState {
        self.waker.clear();
        let state = sys::lock(&self.pause.0);
        match state.time_left() {
            _ if state.is_stopping => RequestedState::Stop,
            Duration::ZERO => RequestedState::Run,
            time_left => RequestedState::Pause(time_left),
        }
    }

    pub fn set_left_behind(&self, what: Option<String>) {
        sys::lock(&self.pause.0).collectors[self.index].left_behind = what;
    }

    pub fn set_phase(&self, phase: Phase) {
        sys::lock(&self.pause.0).collectors[self.index].phase = phase;
    }
}
