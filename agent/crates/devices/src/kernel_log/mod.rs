//! Follows the kernel's log for the driver's fault reports. It sees what NVML cannot: a GPU that
//! has fallen off the bus, and faults while NVML is down or paused.

mod parse;

pub use self::parse::KernelLogParser;

use std::fs::File;
use std::io::{self, ErrorKind, Read as _, Seek as _};
use std::os::fd::AsFd as _;
use std::os::unix::fs::{FileTypeExt as _, MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use warpwatch_model::device::{Xid, XidSource};
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Input;
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;
use warpwatch_runtime::sys;

use crate::config::DeviceConfig;

/// /dev/kmsg gives one record for each read, and refuses a buffer that is too small for it.
const MAX_RECORD_BYTES: usize = 16 * 1024;
const RETRY: Duration = Duration::from_secs(1);
/// Bounds the work that a storm of messages makes.
const REST: Duration = Duration::from_millis(100);
const BATCH: usize = 256;

pub struct KernelLogCollector {
    named_path: Option<PathBuf>,
    host_root: PathBuf,
}

impl KernelLogCollector {
    pub fn new(config: &DeviceConfig) -> Self {
        Self { named_path: config.kernel_log.clone(), host_root: config.host_root.clone() }
    }
}

impl Collector for KernelLogCollector {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec::new("kernel-log", [Source::KERNEL_LOG])
    }

    fn run(&mut self, context: &CollectorContext) {
        let hosts = Some(self.host_root.join("dev/kmsg")).filter(|path| path.exists());
        let path = self.named_path.clone().or(hosts).unwrap_or_else(|| PathBuf::from("/dev/kmsg"));
        let mut log =
            Log { context, parser: KernelLogParser::default(), is_history: true, line: Vec::new() };
        while context.should_run() {
            let Err(error) = log.follow(&path) else { continue };
            let detail = format!("cannot read {}: {error}", path.display());
            let status = match error.kind() {
                ErrorKind::PermissionDenied => SourceStatus::failed("no_permission", detail)
                    .with_fix("it needs root or CAP_SYSLOG"),
                _ => SourceStatus::failed("unreadable", detail).waiting_for("it"),
            };
            // A file that appears later is all news, but the kernel's log goes back to boot.
            log.is_history = error.kind() != ErrorKind::NotFound || path.ends_with("kmsg");
            context.report(&Source::KERNEL_LOG, status);
            context.sleep(RETRY);
        }
    }
}

struct Log<'a> {
    context: &'a CollectorContext,
    parser: KernelLogParser,
    /// Until the end of what was there at start.
    is_history: bool,
    line: Vec<u8>,
}

impl Log<'_> {
    /// Returns when a file has been rotated.
    fn follow(&mut self, path: &Path) -> io::Result<()> {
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
            self.context.report(
                &Source::KERNEL_LOG,
                SourceStatus::healthy(format!("following {}", path.display())),
            );
            if is_rotated {
                return Ok(());
            }
            self.context.sleep(REST);
            if can_wait {
                self.context.wait_readable([file.as_fd()], Duration::from_secs(60));
            }
        }
    }

    /// Returns whether the file will say when it has more.
    fn read_to_end(&mut self, mut file: &File) -> io::Result<bool> {
        let (mut buffer, mut xids) = (vec![0; MAX_RECORD_BYTES], Vec::new());
        let outcome = loop {
            match file.read(&mut buffer) {
                Ok(0) => break Ok(false),
                Ok(length) => {
                    self.context.beat();
                    self.take(&buffer[..length], &mut xids);
                }
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock => break Ok(true),
                    ErrorKind::Interrupted => {}
                    // The kernel has overwritten records that were not read yet.
                    ErrorKind::BrokenPipe => {
                        self.context.send(Input::Lost(Loss::KernelLogOverrun, 1))
                    }
                    _ => break Err(error),
                },
            }
            if xids.len() >= BATCH {
                self.context.send(Input::Xids(std::mem::take(&mut xids)));
            }
        };
        if !xids.is_empty() {
            self.context.send(Input::Xids(xids));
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
                true => Some(Xid { source: XidSource::LogBeforeStart, ..xid }),
                false => Some(Xid { at: now, ..xid }),
            }));
        }
    }
}
