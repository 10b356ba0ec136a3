//! Signals, and the command that `profile` and `trace run` start.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal};

/// The Python package puts it in its records.
pub const CORRELATION_VARIABLE: &str = "WARPWATCH_CORRELATION_ID";
const GLANCE: Duration = Duration::from_millis(10);

/// The signals that ask a command to stop, which then no longer end it at once.
pub struct Interrupts(Arc<AtomicUsize>);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let latest = Arc::new(AtomicUsize::new(0));
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP]
            .into_iter()
            .filter(|signal| !is_ignored_hangup(*signal))
        {
            signal_hook::flag::register_usize(signal, latest.clone(), signal as usize)?;
        }
        Ok(Self(latest))
    }

    pub fn take(&self) -> Option<Signal> {
        Signal::from_named_raw(self.0.swap(0, Ordering::Relaxed) as i32)
    }
}

/// As under nohup, whose job has to inherit that.
fn is_ignored_hangup(signal: i32) -> bool {
    signal == libc::SIGHUP && crate::host::ignores_signal(signal)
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
        self.was_interrupted = true;
        let foreground = std::fs::File::open("/dev/tty")
            .ok()
            .and_then(|terminal| rustix::termios::tcgetpgrp(terminal).ok());
        let has_it = signal == Signal::INT && foreground == Some(rustix::process::getpgrp());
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
