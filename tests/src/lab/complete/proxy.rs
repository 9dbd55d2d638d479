//! An HTTP proxy that tunnels only to the lab's own servers.

use std::net::IpAddr;

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::{PROXY_PORT, ZONE};
use crate::Lab;

pub(super) async fn start(lab: &Lab) -> Result<()> {
    let address = lab.at_gateway(PROXY_PORT);
    let listener = lab.spawn_inside(TcpListener::bind(address)).await??;
    lab.spawn_inside(async move {
        while let Ok((caller, _)) = listener.accept().await {
            // A failure closes the connection, which is how the caller learns of it.
            tokio::spawn(tunnel(caller, address.ip()));
        }
    });
    Ok(())
}

async fn tunnel(caller: TcpStream, gateway: IpAddr) -> Result<()> {
    let mut caller = BufReader::new(caller);
    let mut head = String::new();
    while caller.read_line(&mut head).await? > "\r\n".len() {}
    let port = requested_port(&head).context("no CONNECT to a server of the lab")?;
    let mut server = TcpStream::connect((gateway, port)).await?;
    caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut caller, &mut server).await?;
    Ok(())
}

fn requested_port(head: &str) -> Option<u16> {
    let target = head.strip_prefix("CONNECT ")?.split(' ').next()?;
    let (host, port) = target.split_once(':')?;
    port.parse().ok().filter(|_| host.ends_with(ZONE))
}
