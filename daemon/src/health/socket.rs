//! Asking a local server whether it answers.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use http::{Request, Uri, header::HOST};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};

const TIMEOUT: Duration = Duration::from_secs(5);
/// Allows for one lost packet, which TCP sends again after a second.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);

pub(super) async fn with_timeout<T>(
    what: &str,
    asking: impl Future<Output = Result<T>>,
) -> Result<T> {
    let answer = tokio::time::timeout(TIMEOUT, asking).await;
    let answer = answer.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within 5 s")));
    answer.with_context(|| what.to_owned())
}

fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn is_loopback(url: &str) -> bool {
    url.parse().is_ok_and(|uri: Uri| {
        let local = host(&uri).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        uri.scheme_str() == Some("http") && (local || host(&uri) == "localhost")
    })
}

/// Succeeds on a status below 400. It follows no redirect and uses no proxy.
pub async fn http(url: &str) -> Result<()> {
    let asking = async {
        let uri: Uri = url.parse()?;
        let stream = TcpStream::connect((host(&uri), uri.port_u16().unwrap_or(80))).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let request = Request::get(uri.path_and_query().map_or("/", |path| path.as_str()))
            .header(HOST, uri.authority().map_or("", |host| host.as_str()))
            .body(String::new())?;
        let driving = async {
            connection.await.ok();
            std::future::pending().await
        };
        let status = tokio::select! {
            response = sender.send_request(request) => response?.status(),
            never = driving => never,
        };
        ensure!(status.as_u16() < 400, "status {status}");
        Ok(())
    };
    with_timeout(url, asking).await
}

/// A gRPC server answers the opening of HTTP/2 with a frame of its own.
pub async fn grpc(path: &str) -> Result<()> {
    const OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let asking = async {
        let mut stream = UnixStream::connect(path).await?;
        stream.write_all(OPENING).await?;
        stream.read_exact(&mut [0; 9]).await?;
        Ok(())
    };
    with_timeout(path, asking).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_loopback_urls_are_local() {
        for (url, local) in [
            ("http://localhost:80/x", true),
            ("http://[::1]/", true),
            ("http://127.0.0.1.example.com/", false),
            ("https://127.0.0.1/", false),
        ] {
            assert_eq!(is_loopback(url), local, "{url}");
        }
    }
}
