//! A child process that does not outlive its handle.

use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::wait::eventually;

pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| format!("cannot run {command:?}"))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(rustix::process::kill_process(Pid::from_child(&self.0), signal)?)
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)?;
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
        rustix::process::waitid(WaitId::Pid(Pid::from_child(&self.0)), options)?;
        Ok(())
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        eventually(|| self.0.try_wait()?.context("the process is still running"))
    }

    /// The time that its threads have spent on a CPU.
    pub fn cpu_time(&self) -> Result<Duration> {
        let pid = nix::unistd::Pid::from_raw(self.pid().cast_signed());
        Ok(nix::time::clock_getcpuclockid(pid)?.now()?.into())
    }

    pub fn descriptors(&self) -> Result<usize> {
        let open = std::fs::read_dir(format!("/proc/{}/fd", self.pid()))?.flatten();
        // Sockets are not counted, because clients' connections come and go.
        let is_socket = |file: &std::fs::DirEntry| {
            file.path().read_link().is_ok_and(|to| to.to_string_lossy().starts_with("socket:"))
        };
        Ok(open.filter(|file| !is_socket(file)).count())
    }

    pub fn anonymous_bytes(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let field =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
        Ok(field.trim().trim_end_matches(" kB").parse::<u64>()? * 1024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
