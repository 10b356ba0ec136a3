//! Catches signals, so that a command can finish its work or pass them on to its child.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use rustix::process::Signal;
use warpwatch_runtime::sys;

/// The signals that ask a command to stop.
pub const STOP_SIGNALS: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];
/// These signals are only passed on to a child. Slurm asks for a checkpoint with USR1 or USR2.
const FORWARDED_SIGNALS: [Signal; 3] = [Signal::USR1, Signal::USR2, Signal::QUIT];

struct SignalFlag {
    signal: Signal,
    is_pending: Arc<AtomicBool>,
}

/// Signals that no longer end this process, but wait to be taken.
pub struct CaughtSignals(Vec<SignalFlag>);

impl CaughtSignals {
    pub fn catch(signals: &[Signal]) -> Result<Self> {
        let mut flags = Vec::new();
        for &signal in signals {
            let is_pending = Arc::new(AtomicBool::new(false));
            signal_hook::flag::register(signal.as_raw(), is_pending.clone())?;
            flags.push(SignalFlag { signal, is_pending });
        }
        Ok(Self(flags))
    }

    /// A signal that is ignored, as under nohup, is not caught, since the child has to inherit that.
    pub fn catch_for_a_child() -> Result<Self> {
        let signals = STOP_SIGNALS.into_iter().chain(FORWARDED_SIGNALS);
        let not_ignored = signals.filter(|signal| !sys::ignores_signal(signal.as_raw()));
        Self::catch(&not_ignored.collect::<Vec<_>>())
    }

    /// Returns one signal that has arrived, and clears it.
    pub fn take(&self) -> Option<Signal> {
        let flag = self.0.iter().find(|flag| flag.is_pending.swap(false, Ordering::Relaxed))?;
        Some(flag.signal)
    }

    pub fn is_stop_pending(&self) -> bool {
        let mut pending = self.0.iter().filter(|flag| flag.is_pending.load(Ordering::Relaxed));
        pending.any(|flag| STOP_SIGNALS.contains(&flag.signal))
    }
}
