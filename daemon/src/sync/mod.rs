//! The half that talks to the cluster: `refitd run`. It hands assignments to
//! the guard and reports the guard's journal, and changes nothing on the host
//! but the guard's own files.

mod cluster;
mod decide;
pub mod metrics;
mod relay;
mod resolve;
pub mod secrets;
mod soak;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::StreamExt;
use refit_support::{
    cluster::is_away,
    metrics::Registry,
    monitoring::{self, Readiness},
    proxy::Proxies,
    shutdown,
};

use self::{cluster::Cluster, metrics::Metrics, relay::Relay};
use crate::{
    disk::{RealDisk, Tree},
    guard::install,
    machine::credentials,
    mailbox::Mailbox,
    platform::{kubernetes, os::Os},
    settings::Settings,
    store::{Kubelet, Store},
    sys::{watch::Watcher, watchdog},
    view::View,
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Spares an API server that a whole fleet is retrying, yet resumes soon.
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// How soon a node whose boot is being checked hears that its pool was paused or resumed.
const PAUSE_POLL: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The Node's name [default: from the settings, the credentials or the hostname]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
    /// The credentials [default: KUBECONFIG, a pod's own, or the kubelet's]
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz on this address
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where the host's root is mounted, in a pod
    #[arg(long, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// Stand in for the daemon's pod; the guard passes this
    #[arg(long, hide = true)]
    standby: bool,
    /// Whether the credentials are the kubelet's, and so the proxies too.
    #[arg(skip)]
    follows_kubelet: bool,
}

pub async fn run(mut args: Args) -> Result<()> {
    let mut stop = pin!(shutdown::requested()?);
    let disk = RealDisk::open(&args.host_root)?;
    let settings = Settings::load(Tree(&disk))?;
    args.node_name = args.node_name.or(settings.node_name.clone());
    let given = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if args.kubeconfig.is_none() && !given("KUBECONFIG") && !given("KUBERNETES_SERVICE_HOST") {
        args.kubeconfig = Some(disk.outside(&kubelet(&disk)?.kubeconfig));
        args.follows_kubelet = true;
    }
    let mailbox = Mailbox::open(&args.host_root)?;
    watchdog::ready();

    let lock_file = mailbox.lock_file()?;
    // The pod may hold the lock and not reach the cluster. The guard keeps the two from overlapping.
    if !args.standby && lock_file.try_lock().is_err() {
        tracing::info!("another refitd serves this node; standing by");
        let (waiting, (locked, lock)) = (lock_file.try_clone()?, tokio::sync::oneshot::channel());
        std::thread::spawn(move || locked.send(waiting.lock()));
        tokio::select! {
            lock = watchdog::during(lock) => lock?.context("cannot lock the node")?,
            () = &mut stop => return Ok(()),
        }
    }

    tracing::info!("refitd {} serves this node", env!("CARGO_PKG_VERSION"));

    let (mut registry, readiness) = (Registry::default(), Readiness::default());
    let metrics = Metrics::register(&mut registry);
    metrics.show_os(&Os::of(Tree(&disk))?);
    if let Some(address) = args.listen.or(settings.listen).filter(|_| !args.standby) {
        monitoring::serve(address, registry, readiness.clone()).await?;
    }
    let mut relay = Relay {
        root: &args.host_root,
        mailbox: &mailbox,
        metrics,
        request: Default::default(),
        guard_is_current: install::ensure_running(&args.host_root).await?,
        is_standby: args.standby,
        memory: Default::default(),
    };
    tokio::select! {
        never = watchdog::during(serve(&mut relay, &args, &readiness)) => never,
        () = stop => {}
    }
    // This may be the end of Refit on the node, so the guard must repair no more.
    let mut request = mailbox.request()?;
    (request.policy.drift, request.repair) = Default::default();
    mailbox.write_request(&request)
}

fn kubelet(disk: &RealDisk) -> Result<Kubelet> {
    let (settings, store) = (Settings::load(Tree(disk))?, Store::at(Tree(disk))?);
    kubernetes::present(&View::live(&store), &settings.kubelet, |_| None)?
        .context("this node has no kubelet to take credentials from; pass --kubeconfig")
}

/// Read for each connection, since a config may change the kubelet's.
fn proxies(args: &Args) -> Result<Proxies> {
    let own = Proxies::of_this_process();
    if !args.follows_kubelet || own != Proxies::default() {
        return Ok(own);
    }
    Ok(Proxies(kubelet(&RealDisk::open(&args.host_root)?)?.proxies))
}

/// Starts over with a new client after any error, which also covers a 401.
async fn serve(relay: &mut Relay<'_>, args: &Args, readiness: &Readiness) {
    let mut pause = FIRST_RETRY;
    loop {
        let began = Instant::now();
        match follow(relay, args, readiness).await {
            Ok(()) => tracing::info!("the credentials have changed"),
            Err(error)
                if error
                    .chain()
                    .filter_map(|cause| cause.downcast_ref())
                    .any(is_away) =>
            {
                tracing::warn!("waiting for the API server: {}", error.root_cause());
            }
            Err(error) => tracing::warn!("{error:#}"),
        }
        readiness.set(false);
        pause = if began.elapsed() > LONGEST_RETRY {
            FIRST_RETRY
        } else {
            LONGEST_RETRY.min(pause * 2)
        };
        tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
    }
}

/// Relays until the credentials change on the disk.
async fn follow(relay: &mut Relay<'_>, args: &Args, readiness: &Readiness) -> Result<()> {
    let named = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let kubeconfigs: Vec<_> = match &args.kubeconfig {
        Some(path) => vec![path.clone()],
        None => std::env::split_paths(&named)
            .filter(|path| path != Path::new(""))
            .collect(),
    };
    let files = || {
        kubeconfigs
            .iter()
            .flat_map(|path| credentials::files(path))
            .collect::<Vec<_>>()
    };
    let contents = || {
        files()
            .iter()
            .map(|file| std::fs::read(file).ok())
            .collect::<Vec<_>>()
    };
    let (mut rotation, in_use) = (Watcher::new(files()), contents());
    let mut reports = relay.mailbox.watch_report();

    let client = credentials::client(args.kubeconfig.as_deref(), &proxies(args)?)?;
    let cluster = Cluster::new(client, args.node_name.clone()).await?;
    let mut changes = pin!(cluster.changes());
    let mut connection = None;
    loop {
        tokio::select! {
            change = changes.next() => change.context("the watch of the Node has ended")??,
            () = reports.changed() => {}
            () = relay.memory.soak.due() => {}
            () = tokio::time::sleep(PAUSE_POLL), if relay.memory.may_go_back => {}
            () = rotation.changed() => if contents() == in_use { continue } else { return Ok(()) },
        }
        relay.pass(&cluster).await?;
        readiness.set(true);
        if connection.is_none() && !args.standby {
            connection = Some(relay.mailbox.connect()?);
        }
    }
}
