//! Writes the file of `--event-log` on a thread of its own, so that a slow disk holds up no event.

use std::fs::File;
use std::io::{self, BufWriter, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use agent_common::event::Event;
use anyhow::{Context as _, Result, ensure};

use warpwatch_export::event_log::EventLogLine;

/// A copy of one event from the probes' ring buffer. It is held as `u64`s, because decoding needs
/// that alignment.
type RingRecord = Vec<u64>;

const QUEUE_CAPACITY: usize = 65_536;

/// The log stops at this size, so that it cannot fill the disk.
const MAX_FILE_BYTES: u64 = 1 << 30;

pub struct EventLog {
    queue: SyncSender<RingRecord>,
    /// The number of events that found the queue full, or came after the writer had stopped.
    dropped: Arc<AtomicU64>,
}

impl EventLog {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut options = File::options();
            // The agent runs as root, so it must not follow a link or block on a FIFO that another
            // user has put there.
            options
                .append(true)
                .create(true)
                .mode(0o600)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
            let file = options.open(path)?;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            Ok(file)
        };
        let file =
            open().with_context(|| format!("cannot open the event log {}", path.display()))?;
        let (queue, events) = sync_channel(QUEUE_CAPACITY);
        let dropped = Arc::new(AtomicU64::new(0));
        let log = Self { queue, dropped: dropped.clone() };
        std::thread::Builder::new().name("event-log".into()).spawn(move || {
            if let Err(error) = write_events(file, &events) {
                log::warn!("the event log has stopped: {error}");
            }
            for _ in events {
                dropped.fetch_add(1, Ordering::Relaxed);
            }
        })?;
        Ok(log)
    }

    /// Queues an event for writing. It never blocks: if the queue is full, the event is dropped.
    pub fn record(&self, record: &[u8]) {
        if self.queue.try_send(bytemuck::pod_collect_to_vec(record)).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }
}

/// Writes until the queue closes, and flushes whenever the queue is empty.
fn write_events(file: File, events: &Receiver<RingRecord>) -> io::Result<()> {
    let mut size = file.metadata()?.len();
    let mut file = BufWriter::new(file);
    while let Ok(first) = events.recv() {
        for record in std::iter::once(first).chain(events.try_iter()) {
            let event = Event::decode(bytemuck::cast_slice(&record));
            let Some(line) = event.and_then(EventLogLine::of) else { continue };
            let line = serde_json::to_string(&line)? + "\n";
            file.write_all(line.as_bytes())?;
            size += line.len() as u64;
            if size >= MAX_FILE_BYTES {
                file.flush()?;
                return Err(io::Error::other("it has reached 1 GiB"));
            }
        }
        file.flush()?;
    }
    Ok(())
}
