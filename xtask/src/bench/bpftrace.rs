//! Runs bpftrace, as the tracer that an operator would otherwise use.

use std::fs::File;
use std::io::{BufRead as _, BufReader};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use rustix::process::Signal;
use sim::Process;

pub const COUNT: &str = "uprobe:LIBRARY:cuLaunchKernel { @calls[pid] = count(); }";
pub const COUNT_WITH_RESULTS: &str = "
    uprobe:LIBRARY:cuLaunchKernel { @start[tid] = nsecs; }
    uretprobe:LIBRARY:cuLaunchKernel /@start[tid]/ {
        @calls[pid, retval] = count(); @ns[pid] = hist(nsecs - @start[tid]); delete(@start[tid]);
    }";

pub struct Bpftrace {
    process: Process,
    output: BufReader<ChildStdout>,
}

impl Bpftrace {
    pub fn start(script: &str, library: &Path) -> Result<Self> {
        // An interval fires only once every probe is attached.
        let script = script.replace("LIBRARY", &library.to_string_lossy())
            + r#" interval:s:1 { printf("on\n"); }"#;
        let (mut command, log) = (Command::new("bpftrace"), library.with_file_name("log"));
        let mut process = Process::spawn(
            command
                .args(["-B", "line", "-e", &script])
                .stdout(Stdio::piped())
                .stderr(File::create(&log)?),
        )?;
        let mut output = BufReader::new(process.0.stdout.take().context("no output")?);
        ensure!(
            (&mut output).lines().map_while(Result::ok).any(|line| line == "on"),
            "bpftrace did not start: {}",
            std::fs::read_to_string(log)?
        );
        Ok(Self { process, output })
    }

    pub fn calls_counted(self) -> Result<f64> {
        self.process.signal(Signal::INT)?;
        let lines =
            self.output.lines().map_while(Result::ok).filter(|line| line.starts_with("@calls"));
        Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }
}
