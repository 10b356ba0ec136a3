//! Runs the user's command for `profile` and `trace run`, and passes signals on to it.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal};

use crate::signals::{CaughtSignals, STOP_SIGNALS};

/// The Python package puts the value of this variable into its records.
pub const CORRELATION_VARIABLE: &str = "WARPWATCH_CORRELATION_ID";
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Where the child's standard output goes.
#[derive(Clone, Copy)]
pub enum ChildStdout {
    Inherit,
    ToStderr,
}

impl ChildStdout {
    /// JSON on standard output cannot be parsed if the child's output is mixed into it.
    pub fn for_json_flag(json: bool) -> Self {
        if json { Self::ToStderr } else { Self::Inherit }
    }
}

pub struct UserCommand {
    process: std::process::Child,
    /// Whether a signal has asked it to stop.
    pub was_interrupted: bool,
}

impl UserCommand {
    /// `words` has the program and its arguments. `variables` are added to its environment.
    pub fn spawn(
        words: &[OsString],
        variables: &[(&str, &str)],
        stdout: ChildStdout,
    ) -> Result<Self> {
        let (program, arguments) = words.split_first().context("there is no command")?;
        let mut command = Command::new(program);
        command.args(arguments).envs(variables.iter().copied());
        if let ChildStdout::ToStderr = stdout {
            command.stdout(std::io::stderr());
        }
        let process =
            command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self { process, was_interrupted: false })
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    /// Ctrl-C is not forwarded in the foreground. The terminal sends it to the child too, and a
    /// second one would cut the child's clean-up short.
    pub fn forward_signal(&mut self, signal: Signal) {
        self.was_interrupted |= STOP_SIGNALS.contains(&signal);
        let foreground = std::fs::File::open("/dev/tty")
            .ok()
            .and_then(|terminal| rustix::termios::tcgetpgrp(terminal).ok());
        let terminal_sent_it = [Signal::INT, Signal::QUIT].contains(&signal)
            && foreground == Some(rustix::process::getpgrp());
        if !terminal_sent_it && !self.has_ended() {
            let _ = rustix::process::kill_process(Pid::from_child(&self.process), signal);
        }
    }

    pub fn wait(&mut self, signals: &CaughtSignals) -> Result<ExitStatus> {
        while !self.has_ended() {
            std::thread::sleep(POLL_INTERVAL);
            if let Some(signal) = signals.take() {
                self.forward_signal(signal);
            }
        }
        Ok(self.process.wait()?)
    }
}

/// Returns the exit code that a shell would give, which is 128 plus the number of a fatal signal.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Returns the correlation id of the profile or trace that started this process, if one did.
pub fn inherited_correlation_id() -> Option<String> {
    std::env::var(CORRELATION_VARIABLE).ok().filter(|id| !id.is_empty())
}
