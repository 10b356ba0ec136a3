//! Signals, and the command that `profile` and `trace run` start.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal};
use warpwatch_runtime::sys;

/// The Python package puts it in its records.
pub const CORRELATION_VARIABLE: &str = "WARPWATCH_CORRELATION_ID";
const GLANCE: Duration = Duration::from_millis(10);

/// The signals that ask a command to stop.
pub const STOPS: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];
/// Those that are only passed on to a child. Slurm asks for a checkpoint with one of the first two.
const OTHERS: [Signal; 3] = [Signal::USR1, Signal::USR2, Signal::QUIT];

/// Signals that no longer end this process at once.
pub struct Interrupts(Vec<(Signal, Arc<AtomicBool>)>);

impl Interrupts {
    pub fn catch(signals: &[Signal]) -> Result<Self> {
        let flag = |signal: &Signal| {
            let flag = Arc::new(AtomicBool::new(false));
            signal_hook::flag::register(signal.as_raw(), flag.clone()).map(|_| (*signal, flag))
        };
        Ok(Self(signals.iter().map(flag).collect::<Result<_, _>>()?))
    }

    /// One that is ignored, as under nohup, stays so, since the child has to inherit that.
    pub fn catch_for_a_child() -> Result<Self> {
        let is_heeded = |signal: &Signal| !sys::ignores_signal(signal.as_raw());
        Self::catch(&STOPS.into_iter().chain(OTHERS).filter(is_heeded).collect::<Vec<_>>())
    }

    pub fn take(&self) -> Option<Signal> {
        self.0
            .iter()
            .find(|(_, flag)| flag.swap(false, Ordering::Relaxed))
            .map(|(signal, _)| *signal)
    }
}

pub struct Child {
    process: std::process::Child,
    pub was_interrupted: bool,
}

impl Child {
    /// With `keep_stdout`, its output goes to standard error.
    pub fn spawn(
        words: &[OsString],
        variables: &[(&str, &str)],
        keep_stdout: bool,
    ) -> Result<Self> {
        let (program, arguments) = words.split_first().context("there is no command")?;
        let mut command = Command::new(program);
        command.args(arguments).envs(variables.iter().copied());
        if keep_stdout {
            command.stdout(std::io::stderr());
        }
        let process =
            command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self { process, was_interrupted: false })
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    /// A terminal sends Ctrl-C to the child too, and a second one would cut its clean-up short.
    pub fn pass_on(&mut self, signal: Signal) {
        self.was_interrupted |= STOPS.contains(&signal);
        let foreground = std::fs::File::open("/dev/tty")
            .ok()
            .and_then(|terminal| rustix::termios::tcgetpgrp(terminal).ok());
        let has_it = [Signal::INT, Signal::QUIT].contains(&signal)
            && foreground == Some(rustix::process::getpgrp());
        if !has_it && !self.has_ended() {
            let _ = rustix::process::kill_process(Pid::from_child(&self.process), signal);
        }
    }

    pub fn wait(&mut self, interrupts: &Interrupts) -> Result<ExitStatus> {
        while !self.has_ended() {
            std::thread::sleep(GLANCE);
            interrupts.take().inspect(|signal| self.pass_on(*signal));
        }
        Ok(self.process.wait()?)
    }
}

/// As a shell would give it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// That of the profile or trace whose command this is.
pub fn inherited_correlation_id() -> Option<String> {
    std::env::var(CORRELATION_VARIABLE).ok().filter(|id| !id.is_empty())
}
