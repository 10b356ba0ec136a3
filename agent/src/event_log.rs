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

/// A ring record, in words so that it stays aligned.
type RingRecord = Vec<u64>;

const QUEUE_CAPACITY: usize = 65_536;

const MAX_FILE_BYTES: u64 = 1 << 30;

pub struct EventLog {
    queue: SyncSender<RingRecord>,
    dropped: Arc<AtomicU64>,
}

impl EventLog {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut options = File::options();
            // The agent is root: no link may redirect it, and no FIFO may hold it up.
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
            if let Err(error) = write(file, &events) {
                log::warn!("the event log has stopped: {error}");
            }
            for _ in events {
                dropped.fetch_add(1, Ordering::Relaxed);
            }
        })?;
        Ok(log)
    }

    pub fn record(&self, record: &[u8]) {
        if self.queue.try_send(bytemuck::pod_collect_to_vec(record)).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }
}

fn write(file: File, events: &Receiver<RingRecord>) -> io::Result<()> {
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
