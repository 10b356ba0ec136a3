//! Finds NCCL in files of any name, such as a `libtorch_cuda.so` that links it statically.
//!
//! Only the files of processes that have mapped libcuda are examined. A framework maps hundreds, so
//! that is done on a thread of its own, and never delays the probes on a libcuda.

use std::collections::VecDeque;
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd as _, BorrowedFd};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use lru::LruCache;
use warpwatch_host::{Mapping, ReadBlocked};
use warpwatch_model::cuda::DRIVER;
use warpwatch_model::text;
use warpwatch_runtime::sys::{self, Waker};

use crate::communicator_layout;
use crate::library_file::open_regular;
use crate::same_file::FileVersion;

const MAX_PROCESSES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_EXAMINED_FILES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
const MAX_UNTAKEN_MAPPINGS: usize = 64;
/// A process that loads one library after another has its mappings read at most this often.
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
/// After this long it is the next process's turn, so that one with many files holds nobody up.
const TURN: Duration = Duration::from_millis(250);
/// A read from a network file system can hang for good.
const FILE_TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_HUNG_READS: usize = 16;

/// The processes that are known to have mapped libcuda.
struct Requests {
    known: LruCache<i32, ()>,
    /// Those whose mappings are to be read, each at most once.
    due: VecDeque<i32>,
    is_closed: bool,
}

impl Requests {
    fn add(&mut self, pid: i32) {
        if self.due.len() < MAX_PROCESSES.get() && !self.due.contains(&pid) {
            self.due.push_back(pid);
        }
    }
}

struct SharedSearch {
    requests: Mutex<Requests>,
    has_requests: Condvar,
    has_found: Waker,
}

pub struct NcclSearch {
    shared: Arc<SharedSearch>,
    found: Receiver<Mapping>,
}

impl NcclSearch {
    /// Files whose path `is_found_by_name` are left out.
    pub fn start(
        is_found_by_name: impl Fn(&[u8]) -> bool + Send + 'static,
    ) -> std::io::Result<Self> {
        let requests = Requests {
            known: LruCache::sparse(MAX_PROCESSES),
            due: VecDeque::new(),
            is_closed: false,
        };
        let shared = Arc::new(SharedSearch {
            requests: Mutex::new(requests),
            has_requests: Condvar::new(),
            has_found: Waker::new()?,
        });
        let (sender, found) = sync_channel(MAX_UNTAKEN_MAPPINGS);
        let searcher = Searcher {
            shared: shared.clone(),
            found: sender,
            is_found_by_name: Box::new(is_found_by_name),
            examined: LruCache::sparse(MAX_EXAMINED_FILES),
            hung_reads: Vec::new(),
        };
        std::thread::Builder::new().name("nccl-search".into()).spawn(|| searcher.run())?;
        Ok(Self { shared, found })
    }

    /// Has the files examined that this user of libcuda has mapped, and those that it maps later.
    pub fn add_process(&self, pid: i32) {
        let mut requests = sys::lock(&self.shared.requests);
        requests.known.put(pid, ());
        requests.add(pid);
        self.shared.has_requests.notify_one();
    }

    /// These processes have mapped some file. Most of them do not use libcuda.
    pub fn note_mappers(&self, pids: impl IntoIterator<Item = i32>) {
        let mut requests = sys::lock(&self.shared.requests);
        for pid in pids {
            if requests.known.get(&pid).is_some() {
                requests.add(pid);
                self.shared.has_requests.notify_one();
            }
        }
    }

    /// This becomes readable when [`Self::take_found`] has something.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.shared.has_found.as_fd()
    }

    /// The mappings of files with NCCL in them. One may be reported again and again.
    pub fn take_found(&self) -> Vec<Mapping> {
        self.shared.has_found.clear();
        self.found.try_iter().take(MAX_UNTAKEN_MAPPINGS).collect()
    }
}

impl Drop for NcclSearch {
    /// The thread is not joined, because it may be waiting for a file.
    fn drop(&mut self) {
        sys::lock(&self.shared.requests).is_closed = true;
        self.shared.has_requests.notify_one();
    }
}

type PathFilter = Box<dyn Fn(&[u8]) -> bool + Send>;

struct Searcher {
    shared: Arc<SharedSearch>,
    found: SyncSender<Mapping>,
    is_found_by_name: PathFilter,
    /// Whether each file has NCCL in it.
    examined: LruCache<FileVersion, bool>,
    /// The threads whose reads took too long, each with the user whose process had the file.
    hung_reads: Vec<(Option<u32>, JoinHandle<()>)>,
}

/// Whether all of a process's files were examined in its turn.
#[derive(PartialEq)]
enum Turn {
    Finished,
    Unfinished,
}

impl Searcher {
    fn run(mut self) {
        while let Some(round) = self.next_round() {
            for pid in round {
                // A read of a process that is known to be stuck fails at once, so trying again is cheap.
                if self.search(pid) != Ok(Turn::Finished) {
                    sys::lock(&self.shared.requests).add(pid);
                }
            }
            std::thread::sleep(ROUND_INTERVAL);
        }
    }

    fn next_round(&self) -> Option<VecDeque<i32>> {
        let requests = sys::lock(&self.shared.requests);
        let is_idle = |requests: &mut Requests| requests.due.is_empty() && !requests.is_closed;
        let mut requests = self.shared.has_requests.wait_while(requests, is_idle).ok()?;
        (!requests.is_closed).then(|| std::mem::take(&mut requests.due))
    }

    fn search(&mut self, pid: i32) -> Result<Turn, ReadBlocked> {
        let began = Instant::now();
        let files = warpwatch_host::mapped_code_files(pid)?;
        // The process may have ended or run another program, and another may have its pid.
        if !files.iter().any(|(mapping, _)| DRIVER.has_path(&mapping.path)) {
            let mut requests = sys::lock(&self.shared.requests);
            if !requests.due.contains(&pid) {
                requests.known.pop(&pid);
            }
            return Ok(Turn::Finished);
        }
        let mut has_examined_any = false;
        for (mapping, metadata) in files {
            if (self.is_found_by_name)(&mapping.path) {
                continue;
            }
            let has_nccl = match self.examined.get(&FileVersion::from(&metadata)) {
                Some(has_nccl) => *has_nccl,
                None if has_examined_any && began.elapsed() >= TURN => return Ok(Turn::Unfinished),
                None => {
                    let has_nccl = self.examine(&mapping)?;
                    has_examined_any |= has_nccl.is_some();
                    has_nccl.unwrap_or(false)
                }
            };
            if has_nccl && self.found.send(mapping).is_ok() {
                self.shared.has_found.wake();
            }
        }
        Ok(Turn::Finished)
    }

    /// Returns `None` if the file cannot be read now.
    fn examine(&mut self, mapping: &Mapping) -> Result<Option<bool>, ReadBlocked> {
        let uid = warpwatch_host::real_user_of(mapping.pid());
        self.hung_reads.retain(|(_, thread)| !thread.is_finished());
        if self.hung_reads.len() >= MAX_HUNG_READS
            || self.hung_reads.iter().any(|(user, _)| *user == uid)
        {
            return Ok(None);
        }
        let open = |link: &_| -> Option<(FileVersion, File)> {
            let file = open_regular(link).ok()?;
            Some((FileVersion::of(&file)?, file))
        };
        let Some((version, file)) = mapping.with_link(open)? else { return Ok(None) };
        let (sender, answer) = sync_channel(1);
        let read = move || {
            let _ = sender.send(communicator_layout::has_nccl(&file));
        };
        let Ok(thread) = std::thread::Builder::new().name("nccl-read".into()).spawn(read) else {
            return Ok(None);
        };
        let name = text::label(&mapping.path);
        let Ok(has_nccl) = answer.recv_timeout(FILE_TIME_LIMIT) else {
            log::warn!("reading {name} hangs, so its user's files are not searched for NCCL");
            self.hung_reads.push((uid, thread));
            return Ok(None);
        };
        log::debug!("searched {name} for NCCL");
        self.examined.put(version, has_nccl);
        Ok(Some(has_nccl))
    }
}
