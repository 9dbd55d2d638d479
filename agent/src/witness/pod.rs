//! Connects to a probe pod, and exchanges packets of full size with it.

use std::net::{IpAddr, SocketAddr};

use refit_proto::node::witness::{LARGE_ANSWER_BYTES, PORT, TIMEOUT};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, timeout_at},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Connection(String),
    Exchange(String),
}

pub async fn reach(address: &str) -> Result<(), Failure> {
    let address = pod_address(address).map_err(Failure::Connection)?;
    exchange((address, PORT).into(), Instant::now() + TIMEOUT).await
}

/// A node reports its pods' addresses, and must not aim the agent at the agent's own host or link.
fn pod_address(text: &str) -> Result<IpAddr, String> {
    let address = text.parse::<IpAddr>();
    let address = address.map_err(|_| "the pod's status.podIP is no address".to_owned())?;
    let address = address.to_canonical();
    let is_on_link = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    if is_on_link || address.is_loopback() || address.is_unspecified() || address.is_multicast() {
        return Err(format!("{address} cannot be the address of a pod"));
    }
    Ok(address)
}

async fn exchange(address: SocketAddr, deadline: Instant) -> Result<(), Failure> {
    let no_connection = |why| Failure::Connection(format!("cannot connect to {address}: {why}"));
    let connected = timeout_at(deadline, TcpStream::connect(address)).await;
    let mut stream = connected
        .map_err(|_| no_connection("timed out".to_owned()))?
        .map_err(|error| no_connection(error.to_string()))?;
    let mut bytes = vec![0; LARGE_ANSWER_BYTES];
    let exchanged = timeout_at(deadline, async {
        stream.write_all(&bytes).await?;
        stream.read_exact(&mut bytes).await
    });
    let why = match exchanged.await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "timed out, as with a wrong MTU".to_owned(),
    };
    Err(Failure::Exchange(format!(
        "cannot exchange {LARGE_ANSWER_BYTES} bytes with {address}: {why}"
    )))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    /// The exchange with a node that sends so many bytes back, and keeps the connection open.
    async fn exchange_with(answer: usize, limit: Duration) -> Result<(), Failure> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let node = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut bytes = vec![0; LARGE_ANSWER_BYTES];
            stream.read_exact(&mut bytes).await.unwrap();
            stream.write_all(&bytes[..answer]).await.unwrap();
            stream
        };
        tokio::join!(exchange(address, Instant::now() + limit), node).0
    }

    #[tokio::test]
    async fn the_whole_answer_must_arrive() {
        let whole = exchange_with(LARGE_ANSWER_BYTES, Duration::from_secs(60)).await;
        assert_eq!(whole, Ok(()));
        let part = exchange_with(LARGE_ANSWER_BYTES - 1, Duration::from_secs(1)).await;
        assert!(matches!(part, Err(Failure::Exchange(_))), "{part:?}");
    }

    #[tokio::test]
    async fn a_closed_port_is_a_failure_to_connect() {
        let closed = TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let result = exchange(closed.local_addr().unwrap(), Instant::now() + TIMEOUT).await;
        assert!(matches!(result, Err(Failure::Connection(_))), "{result:?}");
    }

    #[test]
    fn addresses_of_the_agents_own_host_and_link_are_refused() {
        let refused =
            "127.0.0.1 ::1 ::ffff:127.0.0.1 0.0.0.0 :: 169.254.0.1 fe80::1 224.0.0.1 name";
        for text in refused.split(' ') {
            assert!(pod_address(text).is_err(), "{text}");
        }
        for text in ["10.244.1.7", "fd00::7"] {
            assert_eq!(pod_address(text), Ok(text.parse().unwrap()));
        }
    }
}
