//! The agent's end of a poller process.

use std::io::{self, BufRead as _, BufReader, ErrorKind, Read as _, Write as _};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use warpwatch_model::messages::Input;
use warpwatch_runtime::sink::Sink;

use super::poller::{Answer, Message, POLLER_COMMAND, Question};

const MAX_MESSAGE_BYTES: u64 = 16 << 20;

pub struct Poller {
    process: Child,
    socket: UnixStream,
    answers: Receiver<Answer>,
    xids_to: Arc<OnceLock<Sink>>,
    owes_answer: bool,
}

impl Poller {
    /// The child is killed when the thread that calls this ends.
    pub fn spawn(library: &Path) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let (answered, answers) = sync_channel(1);
        let xids_to = Arc::new(OnceLock::new());
        let (messages, sink) = (socket.try_clone()?, xids_to.clone());
        let listener = std::thread::Builder::new().name("nvml-messages".into());
        listener.spawn(move || listen(&messages, &answered, &sink))?;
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
        Ok(Self { process, socket, answers, xids_to, owes_answer: false })
    }

    /// Only one poller's may count at a time.
    pub fn pass_on_xids(self, sink: Option<&Sink>) -> Self {
        if let Some(sink) = sink {
            self.xids_to.get_or_init(|| sink.clone());
        }
        self
    }

    /// Returns whether it asked.
    pub fn ask_unless_asked(&mut self, question: Question) -> io::Result<bool> {
        if std::mem::replace(&mut self.owes_answer, true) {
            return Ok(false);
        }
        self.socket.write_all((serde_json::to_string(&question)? + "\n").as_bytes())?;
        Ok(true)
    }

    /// `None` if the answer has not come within the limit; it may still come later.
    pub fn answer(&mut self, limit: Duration) -> io::Result<Option<Answer>> {
        match self.answers.recv_timeout(limit) {
            Ok(answer) => {
                self.owes_answer = false;
                Ok(Some(answer))
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Gives it time to shut NVML down and exit.
    pub fn let_finish(&mut self, limit: Duration) {
        let _ = self.socket.shutdown(Shutdown::Write);
        while matches!(self.answer(limit), Ok(Some(_))) {}
    }

    pub fn into_process(self) -> Child {
        // What it has written is still read, and then the listener ends even if it is stuck.
        let _ = self.socket.shutdown(Shutdown::Both);
        self.process
    }
}

fn listen(
    socket: &UnixStream,
    answered: &SyncSender<Answer>,
    xids_to: &OnceLock<Sink>,
) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut line = Vec::new();
        (&mut socket).take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line)?;
        match serde_json::from_slice(&line)? {
            Message::Started => {}
            Message::Answer(answer) => drop(answered.try_send(answer)),
            Message::Xid(xid) => {
                if let Some(sink) = xids_to.get() {
                    sink.send(Input::Xids(vec![xid]));
                }
            }
        }
    }
}
