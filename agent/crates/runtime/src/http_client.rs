//! Makes one HTTP or gRPC request on a stream that the caller has connected: TCP, TLS or a Unix
//! socket.

use anyhow::{Context as _, Result, anyhow, ensure};
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::{http1, http2};
use hyper::{HeaderMap, Request, StatusCode, Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use warpwatch_model::text;

/// The usual limit on a reply's body, so that a faulty server cannot use up the agent's memory.
pub const MAX_REPLY_BYTES: usize = 16 << 20;
/// A gRPC message starts with one byte that says whether it is compressed, and four of length.
const FRAME_HEADER_BYTES: usize = 5;

/// A response whose body has been read to its end.
pub struct Reply {
    pub status: StatusCode,
    /// The headers and the trailers together, since gRPC may put its status in either.
    headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns the encoded message of a gRPC reply, or an error if its status is not OK.
    pub fn grpc_message(&self) -> Result<&[u8]> {
        let status =
            text::label(self.header("grpc-status").context("its answer is not gRPC")?.as_bytes());
        ensure!(status == "0", "it answered with gRPC status {status}");
        Ok(self.body.get(FRAME_HEADER_BYTES..).unwrap_or_default())
    }
}

/// Begins a gRPC call. Its body must come from [`grpc_frame`].
pub fn grpc_request(url: Uri) -> hyper::http::request::Builder {
    let request = Request::post(url).version(Version::HTTP_2);
    request.header("content-type", "application/grpc").header("te", "trailers")
}

/// Puts gRPC's frame header before an encoded message.
pub fn grpc_frame(message: &[u8], is_compressed: bool) -> Bytes {
    [&[is_compressed.into()], &(message.len() as u32).to_be_bytes()[..], message].concat().into()
}

/// Sends the request in the HTTP version that it names, and reads a body of at most `max_bytes`.
pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
    max_bytes: usize,
) -> Result<Reply> {
    // Dropping the set aborts the connection's task, which closes the stream.
    let mut tasks = tokio::task::JoinSet::new();
    let response = if request.version() == Version::HTTP_2 {
        let (mut sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tasks.spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tasks.spawn(connection);
        sender.send_request(request).await?
    };
    let (mut head, body) = response.into_parts();
    let body = Limited::new(body, max_bytes).collect().await.map_err(|error| anyhow!(error))?;
    head.headers.extend(body.trailers().cloned().unwrap_or_default());
    Ok(Reply { status: head.status, headers: head.headers, body: body.to_bytes() })
}
