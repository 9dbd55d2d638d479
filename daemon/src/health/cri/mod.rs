//! Asking the container runtime, through the Container Runtime Interface.
//!
//! The messages have only the fields that are used, under their numbers in `runtime.v1`.

mod images;
mod pods;

use anyhow::{Context, Result, bail};
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::{body::Bytes, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
pub use images::{Image, Login, images, pull};
use percent_encoding::percent_decode;
pub use pods::{Container, Pod, pod};
use prost::Message;
use tokio::net::UnixStream;

/// Fails unless the runtime tells its version.
pub async fn answers(socket: &str) -> Result<()> {
    let asking = async {
        Runtime::connect(socket)
            .await?
            .call("RuntimeService/Version", ())
            .await
    };
    super::socket::ask(socket, asking).await
}

struct Runtime(http2::SendRequest<Full<Bytes>>);

impl Runtime {
    async fn connect(socket: &str) -> Result<Self> {
        let stream = TokioIo::new(UnixStream::connect(socket).await?);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// `method` is `SERVICE/NAME`. gRPC puts a flag for compression and a length before each message.
    async fn call<R: Message + Default>(
        &mut self,
        method: &str,
        message: impl Message,
    ) -> Result<R> {
        let length = u32::try_from(message.encoded_len())?.to_be_bytes();
        let body = [&[0][..], &length, &message.encode_to_vec()].concat();
        let request = Request::post(format!("http://localhost/runtime.v1.{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Full::from(body))?;
        let (head, body) = self.0.send_request(request).await?.into_parts();
        let body = body.collect().await?;
        let complaint = body.trailers().unwrap_or(&head.headers).get("grpc-message");
        let complaint = complaint.map(|text| {
            percent_decode(text.as_bytes())
                .decode_utf8_lossy()
                .into_owned()
        });
        match body.to_bytes().get(5..) {
            Some(answer) => R::decode(answer).with_context(|| format!("cannot read {method}")),
            None => bail!("{method} failed: {}", complaint.unwrap_or_default()),
        }
    }
}
