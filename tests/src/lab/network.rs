//! Access to a lab's network for code that runs outside it.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    sync::mpsc,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    runtime::{Builder, Handle},
    sync::oneshot,
    time::timeout,
};

use super::{Lab, sandbox::Sandbox};

/// A thread in the lab's network namespace. The sockets that it opens belong to the lab.
pub(super) struct Network {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Network {
    pub fn enter(sandbox: &Sandbox) -> Result<Self> {
        let namespace = File::open(sandbox.network_namespace())?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let (report, entered) = mpsc::channel();
        std::thread::spawn(move || {
            let result = setns(namespace, CloneFlags::CLONE_NEWNET);
            if report.send(result).is_ok() && result.is_ok() {
                runtime.block_on(stopped).ok();
            }
        });
        entered.recv()?.context("cannot enter the lab's network")?;
        Ok(Self {
            runtime: handle,
            _stop: stop,
        })
    }

    pub fn forward(&self, inside: SocketAddr) -> Result<SocketAddr> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let outside = listener.local_addr()?;
        let _context = self.runtime.enter();
        let listener = TcpListener::from_std(listener)?;
        self.runtime.spawn(serve(listener, vec![inside]));
        Ok(outside)
    }

    /// A load balancer in the lab: each connection goes to the first server that accepts it.
    pub async fn balance(&self, address: SocketAddr, servers: Vec<SocketAddr>) -> Result<()> {
        let listener = self.runtime.spawn(TcpListener::bind(address)).await??;
        self.runtime.spawn(serve(listener, servers));
        Ok(())
    }
}

async fn serve(listener: TcpListener, servers: Vec<SocketAddr>) {
    while let Ok((caller, _)) = listener.accept().await {
        // A failure closes the connection, which is how the caller learns of it.
        tokio::spawn(relay(caller, servers.clone()));
    }
}

async fn relay(mut caller: TcpStream, servers: Vec<SocketAddr>) -> std::io::Result<()> {
    for (index, address) in servers.iter().enumerate() {
        // A node between boots does not even refuse.
        let last = index + 1 == servers.len();
        let patience = Duration::from_millis(if last { 10_000 } else { 500 });
        if let Ok(Ok(mut server)) = timeout(patience, TcpStream::connect(address)).await {
            caller.set_nodelay(true)?;
            server.set_nodelay(true)?;
            return copy_bidirectional(&mut caller, &mut server).await.map(drop);
        }
    }
    Ok(())
}

impl Lab {
    /// Opens a port on this machine's loopback that leads to an address in the lab.
    pub fn forward(&self, inside: SocketAddr) -> Result<SocketAddr> {
        self.network.forward(inside)
    }

    /// Runs a task in the lab's network, until it or the lab ends: a server for
    /// the lab's programs to call, say. All such tasks share one thread.
    pub fn spawn_inside<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.network.runtime.spawn(task)
    }

    /// Gets a path from a plain HTTP server in the lab, such as `127.0.0.1:8797`,
    /// and returns the status and the body.
    pub async fn http_get(&self, address: &str, path: &str) -> Result<(u16, String)> {
        let request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
        let address: SocketAddr = address.parse()?;
        let exchange = self.spawn_inside(async move {
            let mut stream = TcpStream::connect(address).await?;
            stream.write_all(request.as_bytes()).await?;
            let mut response = String::new();
            stream.read_to_string(&mut response).await?;
            anyhow::Ok(response)
        });
        let response = exchange.await??;
        let (head, body) = response.split_once("\r\n\r\n").context("no response")?;
        let status = head.split(' ').nth(1).context("no status")?.parse()?;
        Ok((status, body.to_owned()))
    }
}
