//! From a sample's text to the source that puts it on a node.

use serde_json::json;

use super::pool::Pool;

/// The name of the source that holds a case.
pub const SOURCE: &str = "case";

/// In a text, the pod network of `node-1` stands for each node's own.
const SUBNET: &str = "203.0.113.32";
/// In a text, this stands for the body of the lab's CA certificate.
const CA: &str = "$CA";

const IPTABLES: &str = "/usr/sbin/iptables --wait";
/// Marks a sample's routes, so that its unit can remove them.
const PROTOCOL: &str = "proto 99";

/// Where a sample's text goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    KubeletConfig,
    File(&'static str),
    EnabledUnit(&'static str),
    /// Each line is a rule of iptables, for the packets of these chains.
    Firewall(&'static [&'static str]),
    /// Each line is a route.
    Routes,
}

impl Place {
    /// The source that puts `text` here, on the pool's node.
    pub fn manifest(self, pool: Pool, text: &str) -> String {
        match self {
            Self::KubeletConfig => pool.kubelet_config(SOURCE, text),
            Self::File(path) => pool.file(SOURCE, path, &fill_in(pool, text)),
            Self::EnabledUnit(name) => {
                let unit = json!({"name": name, "enabled": true, "contents": text});
                pool.machine_config(SOURCE, json!({"config": {"systemd": {"units": [unit]}}}))
            }
            Self::Firewall(chains) => one_shot(pool, "firewall.service", &firewall(chains, text)),
            Self::Routes => one_shot(pool, "routes.service", &routes(text)),
        }
    }
}

fn fill_in(pool: Pool, text: &str) -> String {
    let subnet = pool.node.pod_network().split('/').next().unwrap_or(SUBNET);
    let pem = pool.cluster.ca_pem();
    let body = pem.lines().filter(|line| !line.starts_with('-'));
    let body = body.collect::<Vec<_>>().join("\n");
    text.replace(SUBNET, subnet).replace(CA, &body)
}

/// A unit that is started and stopped on the running node.
fn one_shot(pool: Pool, name: &str, commands: &[String]) -> String {
    let commands = commands.join("\n");
    let text = format!(
        "[Service]\nType=oneshot\nRemainAfterExit=yes\n{commands}\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    let unit = json!({"name": name, "enabled": true, "text": text});
    pool.machine_config(SOURCE, json!({"units": [unit]}))
}

fn firewall(chains: &[&str], rules: &str) -> Vec<String> {
    let start = |words: String| format!("ExecStart={IPTABLES} {words}");
    let stop = |words: String| format!("ExecStopPost=-{IPTABLES} {words}");
    let mut commands = vec![start("-N MINE".into())];
    commands.extend(rules.lines().map(|rule| start(format!("-A MINE {rule}"))));
    let hook = |chain| start(format!("-I {chain} -j MINE"));
    commands.extend(chains.iter().map(hook));
    // A restart stops the rules of the case before with these commands.
    commands
        .extend(["INPUT", "FORWARD", "OUTPUT"].map(|chain| stop(format!("-D {chain} -j MINE"))));
    commands.extend([stop("-F MINE".into()), stop("-X MINE".into())]);
    commands
}

fn routes(routes: &str) -> Vec<String> {
    let add = |route| format!("ExecStart=/usr/sbin/ip route add {route} {PROTOCOL}");
    let flush = format!("ExecStopPost=-/usr/sbin/ip route flush {PROTOCOL}");
    routes.lines().map(add).chain([flush]).collect()
}
