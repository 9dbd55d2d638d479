//! A pod's network namespace. The guard makes its sockets there, so the pod needs no program of its own.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::{
    ifaddrs::getifaddrs,
    sched::{CloneFlags, setns},
};

fn has_address(wanted: IpAddr) -> bool {
    let addresses = getifaddrs().into_iter().flatten().filter_map(|i| i.address);
    let mut addresses = addresses.filter_map(|address| {
        let v4 = address.as_sockaddr_in().map(|a| IpAddr::V4(a.ip()));
        v4.or(address.as_sockaddr_in6().map(|a| IpAddr::V6(a.ip())))
    });
    addresses.any(|address| address == wanted)
}

/// Moves this thread for good into the network namespace that has the address.
/// Returns the directory in `/proc` of a process there.
fn enter(pod: IpAddr) -> Option<PathBuf> {
    let mut seen = BTreeSet::new();
    let processes = fs::read_dir("/proc").ok()?.flatten();
    processes.map(|process| process.path()).find(|process| {
        File::open(process.join("ns/net")).is_ok_and(|namespace| {
            namespace
                .metadata()
                .is_ok_and(|found| seen.insert(found.ino()))
                && setns(&namespace, CloneFlags::CLONE_NEWNET).is_ok()
                && has_address(pod)
        })
    })
}

/// Does the work on a thread in the network of the pod with this address. The work is given
/// the directory in `/proc` of one of the pod's processes. `None` if no process has the address.
pub async fn inside<T: Send + 'static>(
    pod: IpAddr,
    work: impl FnOnce(&Path) -> T + Send + 'static,
) -> Option<T> {
    let (sender, answer) = tokio::sync::oneshot::channel();
    let run = move || drop(sender.send(enter(pod).map(|process| work(&process))));
    std::thread::Builder::new().spawn(run).ok()?;
    answer.await.ok().flatten()
}
