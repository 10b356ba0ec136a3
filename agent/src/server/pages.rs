//! Renders pages, which are the bodies of the responses that need a snapshot, one at a time.
//! Requests that wait together share one rendering, and clients that do not read their pages are
//! disconnected before they can use up the agent's memory.

use std::collections::VecDeque;
use std::io::Write as _;
use std::sync::{Arc, Weak};

use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::body::Bytes;
use tokio::sync::{Notify, mpsc, oneshot};
use warpwatch_export::Format;
use warpwatch_model::exports::ExportAttempt;
use warpwatch_model::messages::Input;
use warpwatch_model::snapshot::Snapshot;

use crate::engine_handle::EngineHandle;

/// Scrapes are reported to the engine as the deliveries of an exporter with this name.
const SCRAPE_EXPORTER: &str = "prometheus";
const MAX_QUEUED_REQUESTS: usize = 256;
/// The limit on the pages that are still being sent. The newest two do not count towards it.
const MAX_UNSENT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub struct PageKind {
    pub format: Format,
    pub gzip: bool,
}

struct PageRequest {
    kind: PageKind,
    disconnect: Arc<Notify>,
    reply: oneshot::Sender<Bytes>,
}

/// One page on its way to one client. It is dropped when the last byte has been written.
struct Delivery {
    page: Bytes,
    disconnect: Arc<Notify>,
}

/// A rendered page, which stays in memory while any of its deliveries does.
struct UnsentPage {
    bytes: usize,
    deliveries: Vec<Weak<Delivery>>,
}

/// Lets a response's `Bytes` own a delivery.
struct DeliveryBody(Arc<Delivery>);

impl AsRef<[u8]> for DeliveryBody {
    fn as_ref(&self) -> &[u8] {
        &self.0.page
    }
}

#[derive(Clone)]
pub struct PageRenderer(mpsc::Sender<PageRequest>);

impl PageRenderer {
    pub fn start(engine: EngineHandle, endpoint: String) -> Self {
        engine.sink.send(Input::ExporterStarted {
            exporter: SCRAPE_EXPORTER.to_owned(),
            endpoint: endpoint.clone(),
        });
        let (requests, queue) = mpsc::channel(MAX_QUEUED_REQUESTS);
        tokio::spawn(render_requests(queue, engine, endpoint));
        Self(requests)
    }

    /// The page shows a snapshot that is taken after this call, and is `None` if the engine is
    /// stuck. `disconnect` is notified if the client reads too slowly.
    pub async fn get(&self, kind: PageKind, disconnect: Arc<Notify>) -> Option<Bytes> {
        let (reply, page) = oneshot::channel();
        self.0.send(PageRequest { kind, disconnect, reply }).await.ok()?;
        page.await.ok()
    }
}

async fn render_requests(
    mut queue: mpsc::Receiver<PageRequest>,
    engine: EngineHandle,
    endpoint: String,
) {
    let mut requests = Vec::new();
    let mut unsent = VecDeque::new();
    while queue.recv_many(&mut requests, MAX_QUEUED_REQUESTS).await > 0 {
        let Some(snapshot) = engine.snapshot().await.map(Arc::new) else {
            // Dropping a request makes its `get` return `None`.
            requests.clear();
            continue;
        };
        while let Some(kind) = requests.first().map(|request| request.kind) {
            let (snapshot, engine, endpoint) = (snapshot.clone(), engine.clone(), endpoint.clone());
            let page =
                tokio::task::spawn_blocking(move || render(&snapshot, kind, &engine, endpoint))
                    .await;
            let same_kind: Vec<_> =
                requests.extract_if(.., |request| request.kind == kind).collect();
            let Ok(Ok(page)) = page else { continue };
            let deliver = |PageRequest { disconnect, reply, .. }| {
                let delivery = Arc::new(Delivery { page: page.clone(), disconnect });
                let watched = Arc::downgrade(&delivery);
                let _ = reply.send(Bytes::from_owner(DeliveryBody(delivery)));
                watched
            };
            let deliveries = same_kind.into_iter().map(deliver).collect();
            unsent.push_front(UnsentPage { bytes: page.len(), deliveries });
            disconnect_slow_clients(&mut unsent);
        }
    }
}

/// The newest page is first in `unsent`, and the clients of the oldest pages are disconnected.
fn disconnect_slow_clients(unsent: &mut VecDeque<UnsentPage>) {
    unsent.retain(|page| page.deliveries.iter().any(|delivery| delivery.strong_count() > 0));
    while unsent.iter().skip(2).map(|page| page.bytes).sum::<usize>() > MAX_UNSENT_BYTES
        && let Some(oldest) = unsent.pop_back()
    {
        for delivery in oldest.deliveries.iter().filter_map(Weak::upgrade) {
            delivery.disconnect.notify_one();
        }
    }
}

fn render(
    snapshot: &Snapshot,
    kind: PageKind,
    engine: &EngineHandle,
    endpoint: String,
) -> anyhow::Result<Bytes> {
    let (mut page, size) = warpwatch_export::render(snapshot, kind.format)?;
    if kind.format == Format::Prometheus {
        engine.sink.send(Input::Export(ExportAttempt {
            exporter: SCRAPE_EXPORTER.to_owned(),
            endpoint,
            delivered: Some(size),
            snapshot_taken_at: Some(snapshot.taken_at),
        }));
    }
    if kind.gzip {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&page)?;
        page = encoder.finish()?;
    }
    Ok(page.into_boxed_slice().into())
}
