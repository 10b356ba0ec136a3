//! How the servers and the exporters ask the engine, from their own threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use tokio::sync::oneshot;
use warpwatch_model::messages::{Answer, Input, Query};
use warpwatch_model::snapshot::Snapshot;
use warpwatch_runtime::sink::Sink;
use warpwatch_runtime::sys::{self, Waker};

/// The engine counts as stuck if it takes longer than this to answer or to finish a turn.
const STALL_LIMIT: Duration = Duration::from_secs(5);
pub const QUERY_CAPACITY: usize = 1024;

pub struct QueryWithReply {
    pub query: Query,
    pub reply: oneshot::Sender<Answer>,
}

/// What the engine's thread says about itself after each turn.
pub struct EngineProgress {
    is_ready: AtomicBool,
    last_turn_ms: AtomicU64,
}

impl EngineProgress {
    pub fn note_turn(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
        self.last_turn_ms.store(sys::monotonic_now().as_millis() as u64, Ordering::Relaxed);
    }
}

/// The ends of the queues that the engine's thread reads.
pub struct EngineQueues {
    pub inputs: Receiver<Input>,
    pub queries: Receiver<QueryWithReply>,
    /// This is woken for each input and each query.
    pub waker: Arc<Waker>,
    pub progress: Arc<EngineProgress>,
}

#[derive(Clone)]
pub struct EngineHandle {
    pub sink: Sink,
    queries: SyncSender<QueryWithReply>,
    waker: Arc<Waker>,
    progress: Arc<EngineProgress>,
}

impl EngineHandle {
    pub fn new() -> io::Result<(Self, EngineQueues)> {
        let waker = Arc::new(Waker::new()?);
        let (sink, inputs) = Sink::new(waker.clone());
        let (query_sender, queries) = sync_channel(QUERY_CAPACITY);
        let last_turn_ms = AtomicU64::new(sys::monotonic_now().as_millis() as u64);
        let progress = Arc::new(EngineProgress { is_ready: false.into(), last_turn_ms });
        let handle =
            Self { sink, queries: query_sender, waker: waker.clone(), progress: progress.clone() };
        Ok((handle, EngineQueues { inputs, queries, waker, progress }))
    }

    /// The answer covers everything that is in the ring now, unless that takes the engine more than
    /// half a second to read. It is `None` if the engine is stuck.
    pub async fn ask(&self, query: Query) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        let ask = async {
            let mut asked = QueryWithReply { query, reply };
            while let Err(TrySendError::Full(refused)) = self.queries.try_send(asked) {
                asked = refused;
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            self.waker.wake();
            answer.await.ok()
        };
        tokio::time::timeout(STALL_LIMIT, ask).await.ok().flatten()
    }

    pub async fn snapshot(&self) -> Option<Snapshot> {
        into_snapshot(self.ask(Query::Snapshot).await?)
    }

    /// Has the engine hand all jobs' records to the history, and returns that batch's number.
    pub async fn save_jobs(&self) -> Option<u64> {
        self.save(Query::SaveJobs).await
    }

    /// As [`Self::save_jobs`], for the last time before the agent stops.
    pub async fn save_jobs_at_stop(&self) -> Option<u64> {
        self.save(Query::SaveJobsAtStop).await
    }

    async fn save(&self, query: Query) -> Option<u64> {
        match self.ask(query).await? {
            Answer::JobsSaved(sequence) => Some(sequence),
            _ => None,
        }
    }

    /// Waits for as long as the engine takes. It is `None` only if the engine has panicked.
    pub fn blocking_snapshot(&self) -> Option<Snapshot> {
        let (reply, answer) = oneshot::channel();
        self.queries.send(QueryWithReply { query: Query::Snapshot, reply }).ok()?;
        self.waker.wake();
        into_snapshot(answer.blocking_recv().ok()?)
    }

    pub fn is_making_progress(&self) -> bool {
        let last_turn = Duration::from_millis(self.progress.last_turn_ms.load(Ordering::Relaxed));
        sys::monotonic_now().saturating_sub(last_turn) < STALL_LIMIT
    }

    /// Whether every source has had its first try.
    pub fn is_ready(&self) -> bool {
        self.progress.is_ready.load(Ordering::Relaxed)
    }
}

fn into_snapshot(answer: Answer) -> Option<Snapshot> {
    if let Answer::Snapshot(snapshot) = answer { Some(*snapshot) } else { None }
}
