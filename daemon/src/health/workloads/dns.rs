//! Whether a pod can look up the name of a Service, with the `resolv.conf` that the kubelet gave it.

use std::{
    fs,
    net::{IpAddr, SocketAddr, UdpSocket},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use refit_proto::api::CheckId;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};

use super::namespace;
use crate::health::{Finding, Level};

const PORT: u16 = 53;
const TIMEOUT: Duration = Duration::from_secs(1);
/// Allows for one lost packet.
const ATTEMPTS: usize = 2;

fn values<'a>(resolv_conf: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = resolv_conf
        .lines()
        .filter_map(move |line| line.strip_prefix(key));
    lines.flat_map(str::split_whitespace)
}

fn ask(pod: IpAddr, server: IpAddr, name: &str) -> Result<()> {
    // The Service has an address of one family only. An empty answer for the other still shows that the name is known.
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let kind = if pod.is_ipv4() { TYPE::A } else { TYPE::AAAA };
    query.questions.push(Question::new(
        Name::new(name)?,
        kind.into(),
        CLASS::IN.into(),
        false,
    ));
    let any = match server {
        IpAddr::V4(_) => IpAddr::from([0; 4]),
        IpAddr::V6(_) => IpAddr::from([0; 16]),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect((server, PORT))?;
    socket.send(&query.build_bytes_vec()?)?;
    let mut buffer = [0; 1500];
    let length = socket.recv(&mut buffer).ok().context("no answer")?;
    let answer = Packet::parse(&buffer[..length])?;
    ensure!(
        answer.rcode() == RCODE::NoError,
        "the answer is {:?}",
        answer.rcode()
    );
    Ok(())
}

fn look_up(pod: IpAddr, resolv_conf: &str) -> Finding {
    let finding = Finding::good(CheckId::Dns);
    let domain = values(resolv_conf, "search").find(|domain| domain.starts_with("svc."));
    let servers: Vec<IpAddr> = values(resolv_conf, "nameserver")
        .filter_map(|text| text.parse().ok())
        .collect();
    let Some((domain, first)) = domain.zip(servers.first()) else {
        return finding.with(
            Level::Unknown,
            "a new pod is not given the cluster's name server",
        );
    };
    let name = format!("kubernetes.default.{domain}");
    // A resolver goes on to the next server, so one that answers is enough.
    let mut failure = None;
    for server in servers.iter().cycle().take(servers.len().max(ATTEMPTS)) {
        match ask(pod, *server, &name) {
            Ok(()) => return finding,
            Err(error) => drop(failure.get_or_insert(format!("{error:#}"))),
        }
    }
    let (server, why) = (SocketAddr::new(*first, PORT), failure.unwrap_or_default());
    finding.with(
        Level::Failing,
        format!("a new pod cannot look up {name} at {server}: {why}"),
    )
}

pub async fn check(pod: IpAddr) -> Finding {
    let found = namespace::inside(pod, move |process| {
        fs::read_to_string(process.join("root/etc/resolv.conf")).map(|text| look_up(pod, &text))
    });
    let unknown = |detail: String| Finding::good(CheckId::Dns).with(Level::Unknown, detail);
    match found.await {
        Some(Ok(finding)) => finding,
        Some(Err(error)) => unknown(format!(
            "the probe pod's resolv.conf cannot be read: {error}"
        )),
        None => unknown("the probe pod's network namespace cannot be entered".into()),
    }
}
