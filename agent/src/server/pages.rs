//! Renders the answers that need a snapshot, one at a time. Requests that wait together share one rendering, and
//! clients that do not read theirs are cut off before they can use up the agent's memory.

use std::collections::VecDeque;
use std::io::Write as _;
use std::sync::{Arc, Weak};

use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::body::Bytes;
use tokio::sync::{Notify, mpsc, oneshot};
use warpwatch_model::exports::ExportAttempt;
use warpwatch_model::messages::Input;
use warpwatch_model::snapshot::Snapshot;

use super::MAX_CONNECTIONS;
use crate::engine_handle::EngineHandle;
use warpwatch_export::Format;

const SCRAPES: &str = "prometheus";
/// In pages that are still being sent, beside the newest two.
const MAX_UNSENT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub struct Form {
    pub format: Format,
    pub gzip: bool,
}

struct Order {
    form: Form,
    hang_up: Arc<Notify>,
    reply: oneshot::Sender<Bytes>,
}

/// Lasts until its connection has written the last byte.
struct Delivery {
    page: Bytes,
    hang_up: Arc<Notify>,
}

struct Body(Arc<Delivery>);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.0.page
    }
}

#[derive(Clone)]
pub struct Pages(mpsc::Sender<Order>);

impl Pages {
    pub fn start(engine: EngineHandle, endpoint: String) -> Self {
        engine.sink.send(Input::ExporterStarted {
            exporter: SCRAPES.to_owned(),
            endpoint: endpoint.clone(),
        });
        let (orders, queue) = mpsc::channel(MAX_CONNECTIONS);
        tokio::spawn(serve(queue, engine, endpoint));
        Self(orders)
    }

    /// From a snapshot that is taken after this call; `None` if the engine is stuck.
    pub async fn get(&self, form: Form, hang_up: Arc<Notify>) -> Option<Bytes> {
        let (reply, page) = oneshot::channel();
        self.0.send(Order { form, hang_up, reply }).await.ok()?;
        page.await.ok()
    }
}

async fn serve(mut queue: mpsc::Receiver<Order>, engine: EngineHandle, endpoint: String) {
    let (mut orders, mut unsent) = (Vec::new(), VecDeque::new());
    while queue.recv_many(&mut orders, MAX_CONNECTIONS).await > 0 {
        let snapshot = engine.snapshot().await.map(Arc::new);
        while let Some((form, snapshot)) =
            orders.first().map(|order| order.form).zip(snapshot.clone())
        {
            let (engine, endpoint) = (engine.clone(), endpoint.clone());
            let page =
                tokio::task::spawn_blocking(move || render(&snapshot, form, &engine, endpoint))
                    .await;
            let alike: Vec<_> = orders.extract_if(.., |order| order.form == form).collect();
            let Ok(Ok(page)) = page else { continue };
            let deliver = |Order { hang_up, reply, .. }| {
                let delivery = Arc::new(Delivery { page: page.clone(), hang_up });
                let watched = Arc::downgrade(&delivery);
                let _ = reply.send(Bytes::from_owner(Body(delivery)));
                watched
            };
            unsent.push_front((page.len(), alike.into_iter().map(deliver).collect()));
            cut_off_oldest(&mut unsent);
        }
        orders.clear();
    }
}

/// `unsent` has each page's size and deliveries, the newest first.
fn cut_off_oldest(unsent: &mut VecDeque<(usize, Vec<Weak<Delivery>>)>) {
    unsent.retain(|(_, deliveries)| deliveries.iter().any(|delivery| delivery.strong_count() > 0));
    while unsent.iter().skip(2).map(|(bytes, _)| bytes).sum::<usize>() > MAX_UNSENT_BYTES {
        let deliveries = unsent.pop_back().into_iter().flat_map(|(_, deliveries)| deliveries);
        deliveries
            .filter_map(|delivery| delivery.upgrade())
            .for_each(|slow| slow.hang_up.notify_one());
    }
}

fn render(
    snapshot: &Snapshot,
    form: Form,
    engine: &EngineHandle,
    endpoint: String,
) -> anyhow::Result<Bytes> {
    let (mut page, size) = warpwatch_export::render(snapshot, form.format)?;
    if form.format == Format::Prometheus {
        engine.sink.send(Input::Export(ExportAttempt {
            exporter: SCRAPES.to_owned(),
            endpoint,
            delivered: Some(size),
            snapshot_taken_at: Some(snapshot.taken_at),
        }));
    }
    if form.gzip {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&page)?;
        page = encoder.finish()?;
    }
    Ok(page.into_boxed_slice().into())
}
