//! Removes replaced links on a thread of its own, since each waits some 50 ms for the kernel.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use warpwatch_runtime::sys;

use super::shared_file::SharedFile;
use crate::links::{Link, Linker, Links};

/// A call that was told to await its end just before its link was retired has this long to get there.
const LINGER: Duration = Duration::from_millis(2);
const STUCK_USER_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const REMOVAL_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// The thread empties its queue after each removal.
const QUEUE_CAPACITY: usize = 1024;

struct Removal {
    link: Link,
    file: Arc<SharedFile>,
    urgency: Urgency,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Some process traps until the link is gone.
    Now,
    /// The link's process has ended.
    Later,
}

/// The thread ends once every clone of this has been dropped and its last link is gone.
#[derive(Clone)]
pub struct Remover {
    queue: SyncSender<Vec<Removal>>,
    /// The manager bounds this, by attaching no more while it is high.
    backlog: Arc<AtomicUsize>,
}

impl Remover {
    pub fn start(linker: Arc<Mutex<Linker>>) -> io::Result<Self> {
        let (queue, removals) = sync_channel(QUEUE_CAPACITY);
        let backlog = Arc::new(AtomicUsize::new(0));
        let left = backlog.clone();
        std::thread::Builder::new()
            .name("unlink".into())
            .spawn(move || remove_all(&removals, &linker, &left))?;
        Ok(Self { queue, backlog })
    }

    pub fn remove(&self, mut links: Vec<Link>, file: &Arc<SharedFile>, urgency: Urgency) {
        if links.is_empty() {
            return;
        }
        links.sort_by_key(|link| !link.is_on_entry());
        self.backlog.fetch_add(links.len(), Ordering::Relaxed);
        let removal = |link| Removal { link, file: file.clone(), urgency };
        // If the thread has panicked, the links are dropped here.
        let _ = self.queue.send(links.into_iter().map(removal).collect());
    }

    pub fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }
}

/// Returns a function that drops a released library's links, and waits until its queued ones are gone too.
pub fn removal_of(library: Option<(Vec<Link>, Arc<SharedFile>)>) -> impl FnOnce() + Send + use<> {
    move || {
        let Some((links, file)) = library else { return };
        drop(Links(links));
        while Arc::strong_count(&file) > 1 {
            std::thread::sleep(REMOVAL_CHECK_INTERVAL);
        }
    }
}

fn remove_all(removals: &Receiver<Vec<Removal>>, linker: &Mutex<Linker>, backlog: &AtomicUsize) {
    let mut waiting = VecDeque::<Removal>::new();
    loop {
        let limit = if waiting.is_empty() { Duration::MAX } else { Duration::ZERO };
        match removals.recv_timeout(limit) {
            Ok(more) => {
                waiting.extend(more.into_iter().chain(removals.try_iter().flatten()));
                waiting.make_contiguous().sort_by_key(|removal| removal.urgency);
            }
            Err(RecvTimeoutError::Disconnected) if waiting.is_empty() => return,
            Err(_) => {}
        }
        std::thread::sleep(LINGER);
        let Some(next) = waiting.iter().position(|removal| removal.file.may_change_links()) else {
            std::thread::sleep(STUCK_USER_CHECK_INTERVAL);
            continue;
        };
        // A classic attach waits for the removal in progress, so a series of them goes first.
        drop(sys::lock(linker));
        if let Some(Removal { link, file, .. }) = waiting.remove(next) {
            drop(link);
            drop(file);
            backlog.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
