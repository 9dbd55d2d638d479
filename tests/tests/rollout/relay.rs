//! A TCP relay in front of the API server, in which a test can inject faults.
//!
//! `kubectl proxy` terminates TLS, so that the relay can tell requests apart.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Result, ensure};
use refit_tests::{Lab, lab::Process};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::simulated::eventually;

const PROXY: &str = "127.0.0.1:8001";
const RELAY: &str = "127.0.0.1:8002";
const TOO_MANY: &[u8] = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    /// Watches of Nodes bring nothing, and later catch up.
    DelayWatch,
    /// Watches of Nodes are cut off, and cannot start.
    BreakWatch,
    /// Writes to Nodes are applied, and their answers are lost. Watches bring nothing.
    LoseAnswers,
    /// Writes to Nodes get a 429.
    Overload,
}

pub struct Relay {
    fault: watch::Sender<Fault>,
    node_writes: Arc<AtomicUsize>,
    _proxy: Process,
}

/// A fault in effect. It ends when this is dropped, so a failed scenario leaves none behind.
#[must_use]
pub struct Injected<'a>(&'a Relay);

impl Drop for Injected<'_> {
    fn drop(&mut self) {
        self.0.fault.send_replace(Fault::None);
    }
}

impl Relay {
    pub async fn start(lab: &Lab) -> Result<Self> {
        let identity = lab.service_account("refit-system", "refit-agent").await?;
        let proxy = lab
            .kubectl(&["proxy", "--port=8001"])
            .identity(&identity)
            .spawn("proxy")?;
        eventually("the proxy", async || {
            ensure!(lab.http_get(PROXY, "/version").await?.0 == 200);
            Ok(())
        })
        .await?;
        let relay = Self {
            fault: watch::Sender::default(),
            node_writes: Arc::default(),
            _proxy: proxy,
        };
        let listener = lab.spawn_inside(TcpListener::bind(RELAY)).await??;
        let (fault, writes) = (relay.fault.subscribe(), relay.node_writes.clone());
        lab.spawn_inside(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(serve(caller, fault.clone(), writes.clone()));
            }
        });
        Ok(relay)
    }

    /// An agent whose every request goes through the relay.
    pub fn start_agent(&self, lab: &Lab, args: &[&str]) -> Result<Process> {
        let kubeconfig = json!({
            "clusters": [{"name": "relay", "cluster": {"server": format!("http://{RELAY}")}}],
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
            "current-context": "relay",
        });
        let path = lab.write("relay.conf", kubeconfig.to_string())?;
        lab.agent(args)
            .arg("--kubeconfig")
            .arg(path)
            .spawn("refit-agent")
    }

    pub fn inject(&self, fault: Fault) -> Injected<'_> {
        self.fault.send_replace(fault);
        Injected(self)
    }

    /// How many writes to Nodes have come in.
    pub fn node_writes(&self) -> usize {
        self.node_writes.load(Ordering::Relaxed)
    }
}

async fn serve(
    mut caller: TcpStream,
    mut faults: watch::Receiver<Fault>,
    writes: Arc<AtomicUsize>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(PROXY).await?;
    caller.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut request, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let (mut is_watch, mut is_write) = (false, false);
    loop {
        let fault = *faults.borrow_and_update();
        if is_watch && fault == Fault::BreakWatch {
            return Ok(());
        }
        let delayed = is_watch && matches!(fault, Fault::DelayWatch | Fault::LoseAnswers);
        tokio::select! {
            biased;
            changed = faults.changed() => changed.map_err(io::Error::other)?,
            length = caller.read(&mut request) => {
                let bytes = &request[..length?];
                let text = String::from_utf8_lossy(bytes);
                let Some(line) = text.lines().next() else { return Ok(()) };
                if line.ends_with("HTTP/1.1") {
                    is_watch = line.starts_with("GET /api/v1/nodes?") && line.contains("watch=true");
                    is_write = line.starts_with("PATCH /api/v1/nodes/");
                    writes.fetch_add(is_write.into(), Ordering::Relaxed);
                    if is_write && fault == Fault::Overload {
                        return caller.write_all(TOO_MANY).await;
                    }
                }
                server.write_all(bytes).await?;
            }
            length = server.read(&mut answer), if !delayed => {
                let bytes = &answer[..length?];
                if bytes.is_empty() || (is_write && fault == Fault::LoseAnswers) {
                    return Ok(());
                }
                caller.write_all(bytes).await?;
            }
        }
    }
}
