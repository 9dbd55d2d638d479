//! Listening on a node of either IP version.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpSocket};

/// `[::]` stands for every address: those of IPv4 too, and only those where the kernel has no IPv6.
pub async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return TcpListener::bind(address).await;
    }
    if Socket::new(Domain::IPV6, Type::STREAM, None).is_err() {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    }
    let socket = TcpSocket::new_v6()?;
    // The default is a sysctl, which a config may set.
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}
