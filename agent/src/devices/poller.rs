//! The child process. Its standard input is a socket that carries one JSON line each way for
//! each poll; standard output would not do, because NVML may print to it.

use std::io::{BufRead as _, BufReader, Write as _};
use std::os::fd::AsFd as _;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Result;
use rustix::process::Signal;

use super::nvml::{self, Reader};
use super::reading::Answer;

pub const POLLER_COMMAND: &str = "nvml-poller";

pub fn serve_as_poller(library: &Path) -> Result<()> {
    // A hung call would never notice the socket closing.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"warpwatch-nvml")?;
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    // Also proves that the agent did not die before the line above.
    (&socket).write_all(b"\n")?;

    let nvml = nvml::open(library);
    let mut reader = nvml.as_ref().map(Reader::new);
    for line in BufReader::new(&socket).lines() {
        let answer: Answer = match &mut reader {
            Ok(reader) => reader.read(serde_json::from_str(&line?)?),
            Err(status) => Err((*status).clone()),
        };
        (&socket).write_all((serde_json::to_string(&answer)? + "\n").as_bytes())?;
    }
    Ok(())
}
