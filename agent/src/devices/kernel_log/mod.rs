//! Follows the kernel's log for the driver's fault reports. It sees what NVML cannot: a GPU that
//! has fallen off the bus, and faults while NVML is down or paused.

mod parse;

use std::fs::File;
use std::io::{self, ErrorKind, Read as _, Seek as _};
use std::os::fd::AsFd as _;
use std::os::unix::fs::{FileTypeExt as _, MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use self::parse::Parser;
use super::{Witness, Xid};
use crate::config::Options;
use crate::engine::{Input, Loss};
use crate::pipeline::{Inbox, Reporter};
use crate::source::{Source, Status};
use crate::sys;

/// /dev/kmsg gives one record for each read, and refuses a buffer that is too small for it.
const MAX_RECORD_BYTES: usize = 16 * 1024;
const RETRY: Duration = Duration::from_secs(1);
/// Bounds the work that a storm of messages makes.
const REST: Duration = Duration::from_millis(100);
const BATCH: usize = 256;

pub fn start(options: &Options, inbox: Inbox) -> io::Result<()> {
    let hosts = Some(options.host_root.join("dev/kmsg")).filter(|path| path.exists());
    let path = options.kernel_log.clone().or(hosts).unwrap_or_else(|| PathBuf::from("/dev/kmsg"));
    let thread = std::thread::Builder::new().name("kernel-log".into());
    thread.spawn(move || run(&path, &inbox)).map(drop)
}

fn run(path: &Path, inbox: &Inbox) {
    let mut reporter = Reporter::new(Source::KernelLog, inbox);
    let mut log = Log { inbox, parser: Parser::default(), is_history: true, line: Vec::new() };
    loop {
        let Err(error) = log.follow(path, &mut reporter) else { continue };
        let (reason, fix) = match error.kind() {
            ErrorKind::PermissionDenied => ("no_permission", "it needs root or CAP_SYSLOG"),
            _ => ("unreadable", "waiting for it"),
        };
        // A file that appears later is all news, but the kernel's log goes back to boot.
        log.is_history = error.kind() != ErrorKind::NotFound || path.ends_with("kmsg");
        let path = path.display();
        reporter.report(Status::failed(reason, format!("cannot read {path}: {error}; {fix}")));
        std::thread::sleep(RETRY);
    }
}

struct Log<'a> {
    inbox: &'a Inbox,
    parser: Parser,
    /// Until the end of what was there at start.
    is_history: bool,
    line: Vec<u8>,
}

impl Log<'_> {
    /// Returns when a file has been rotated.
    fn follow(&mut self, path: &Path, reporter: &mut Reporter) -> io::Result<()> {
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let opened = file.metadata()?;
        // Nothing in a pipe is old.
        self.is_history &= !opened.file_type().is_fifo();
        loop {
            let is_rotated = opened.is_file()
                && path.metadata().is_ok_and(|now| {
                    now.ino() != opened.ino()
                        || file.stream_position().is_ok_and(|at| now.len() < at)
                });
            let can_wait = self.read_to_end(&file)?;
            self.is_history = false;
            reporter.report(Status::healthy(format!("following {}", path.display())));
            if is_rotated {
                return Ok(());
            }
            std::thread::sleep(REST);
            if can_wait {
                sys::wait_readable([file.as_fd()], Duration::from_secs(60));
            }
        }
    }

    /// Returns whether the file will say when it has more.
    fn read_to_end(&mut self, mut file: &File) -> io::Result<bool> {
        let (mut buffer, mut xids) = (vec![0; MAX_RECORD_BYTES], Vec::new());
        let outcome = loop {
            match file.read(&mut buffer) {
                Ok(0) => break Ok(false),
                Ok(length) => self.take(&buffer[..length], &mut xids),
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock => break Ok(true),
                    ErrorKind::Interrupted => {}
                    // The kernel has overwritten records that were not read yet.
                    ErrorKind::BrokenPipe => {
                        self.inbox.send(Input::Lost(Loss::KernelLogOverrun, 1))
                    }
                    _ => break Err(error),
                },
            }
            if xids.len() >= BATCH {
                self.inbox.send(Input::Xids(std::mem::take(&mut xids)));
            }
        };
        if !xids.is_empty() {
            self.inbox.send(Input::Xids(xids));
        }
        outcome
    }

    fn take(&mut self, bytes: &[u8], xids: &mut Vec<Xid>) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece.iter().take(MAX_RECORD_BYTES - self.line.len()));
            if !piece.ends_with(b"\n") {
                return;
            }
            let now = sys::monotonic_now();
            let found = self.parser.read(&String::from_utf8_lossy(&self.line));
            self.line.clear();
            // The log's clock drifts, so it dates only what nothing else can.
            xids.extend(found.and_then(|xid| match self.is_history {
                true if xid.at.is_zero() || xid.at > now => None,
                true => Some(Xid { witness: Witness::History, ..xid }),
                false => Some(Xid { at: now, ..xid }),
            }));
        }
    }
}
