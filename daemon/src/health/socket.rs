//! Asking a local server whether it answers.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use http::{Request, Uri, header::HOST};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Allows for one lost packet, which TCP sends again after a second.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);

/// Gives a request to a local server its timeout, and names the server in any error.
pub(super) async fn ask<T>(server: &str, request: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = super::with_timeout(TIMEOUT, request).await;
    answer.flatten().with_context(|| server.to_owned())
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
    ask(url, asking).await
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
