//! The agent's end of a poller process.

use std::io::{self, BufRead as _, BufReader, ErrorKind, Read as _, Write as _};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::poller::{Answer, POLLER_COMMAND, Question};

const MAX_ANSWER_BYTES: usize = 16 << 20;

pub struct Poller {
    process: Child,
    socket: BufReader<UnixStream>,
    partial_answer: Vec<u8>,
    owes_answer: bool,
}

impl Poller {
    /// The child is killed when the thread that calls this ends.
    pub fn spawn(library: &Path) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // This path still works after an upgrade has replaced the file.
        let process = Command::new("/proc/self/exe")
            .arg0("warpwatch")
            .arg(POLLER_COMMAND)
            .arg(std::path::absolute(library)?)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            // Ctrl-C is for the agent, which then takes the child with it.
            .process_group(0)
            .spawn()?;
        Ok(Self {
            process,
            socket: BufReader::new(ours),
            partial_answer: Vec::new(),
            owes_answer: false,
        })
    }

    /// Returns whether it asked.
    pub fn ask_unless_asked(&mut self, question: Question) -> io::Result<bool> {
        if std::mem::replace(&mut self.owes_answer, true) {
            return Ok(false);
        }
        self.socket.get_mut().write_all((serde_json::to_string(&question)? + "\n").as_bytes())?;
        Ok(true)
    }

    /// `None` if the answer has not come within the limit; it may still come later.
    pub fn answer(&mut self, limit: Duration) -> io::Result<Option<Answer>> {
        self.socket.get_ref().set_read_timeout(Some(limit))?;
        loop {
            let room = MAX_ANSWER_BYTES.saturating_sub(self.partial_answer.len()) as u64;
            match (&mut self.socket).take(room).read_until(b'\n', &mut self.partial_answer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) => {}
            }
            let line = std::mem::take(&mut self.partial_answer);
            if line != b"\n" {
                self.owes_answer = false;
                return Ok(Some(serde_json::from_slice(&line)?));
            }
        }
    }

    /// Gives it time to shut NVML down and exit.
    pub fn let_finish(&mut self, limit: Duration) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        while matches!(self.answer(limit), Ok(Some(_))) {}
    }

    pub fn into_process(self) -> Child {
        self.process
    }
}
