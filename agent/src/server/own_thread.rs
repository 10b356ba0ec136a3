//! Runs work that takes seconds. The runtime's two blocking threads are for the pages, which must not wait.

use std::io;

use tokio::sync::oneshot;

/// The caller has to bound how many of these run at once.
pub async fn on_own_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (reply, outcome) = oneshot::channel();
    std::thread::Builder::new().name(name.into()).spawn(move || drop(reply.send(work())))?;
    outcome.await.map_err(io::Error::other)
}
