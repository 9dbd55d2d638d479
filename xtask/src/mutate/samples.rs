//! Working configs for the lab's nodes.
//!
//! No typo in one may reach this machine. So none names a device or a directory
//! that a node shares with it, and each sysctl belongs to the node's own network.

use serde_json::json;

use crate::pools::Pool;

/// The name of the source that holds a case.
pub const SOURCE: &str = "case";

/// The pod network of `node-1`, which stands for each node's own.
const SUBNET: &str = "203.0.113.32";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kubelet,
    Containerd,
    Cni,
    Unit,
    Mount,
    Sysctl,
}

/// Where a sample's text goes.
#[derive(Clone, Copy)]
pub enum Place {
    KubeletConfig,
    File(&'static str),
    EnabledUnit(&'static str),
}

pub type Sample = (Place, &'static str);

const KUBELET: &[Sample] = &[
    (
        Place::KubeletConfig,
        "maxPods: 120
evictionHard:
  memory.available: 100Mi
  nodefs.available: 1%
  pid.available: 1%
systemReserved:
  cpu: 100m
  memory: 200Mi
",
    ),
    (
        Place::KubeletConfig,
        "podsPerCore: 50
kubeAPIQPS: 50
nodeStatusUpdateFrequency: 10s
runtimeRequestTimeout: 2m
containerLogMaxSize: 10Mi
containerLogMaxFiles: 5
healthzPort: 10248
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
",
    ),
];

const CONTAINERD: &[Sample] = &[(
    Place::File("/etc/containerd/config.toml"),
    include_str!("../../../tests/node/common/etc/containerd/config.toml"),
)];

const CNI: &[Sample] = &[(
    Place::File("/etc/cni/net.d/10-pods.conflist"),
    r#"{"cniVersion": "1.0.0",
"name": "pods",
"plugins": [{
"type": "bridge",
"mtu": 1500,
"isDefaultGateway": true,
"ipam": {
"type": "host-local",
"subnet": "203.0.113.32/27",
"dataDir": "/run/cni"}}]}
"#,
)];

const UNITS: &[Sample] = &[
    (
        Place::EnabledUnit("prepare.service"),
        "[Unit]
Requires=containerd.service
Before=kubelet.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sleep 1
[Install]
RequiredBy=kubelet.service multi-user.target
",
    ),
    (
        Place::File("/etc/systemd/system/kubelet.service.d/20-mine.conf"),
        "[Unit]
Requires=containerd.service
[Service]
Environment=KUBELET_KUBECONFIG_ARGS=--kubeconfig=/etc/kubernetes/kubelet.conf
ExecStartPre=/bin/test -d /var/lib/kubelet
LimitNOFILE=4096
",
    ),
    (
        Place::File("/etc/systemd/system/containerd.service.d/20-mine.conf"),
        "[Service]
Environment=PATH=/usr/local/bin:/usr/sbin:/usr/bin
ExecStart=
ExecStart=/usr/bin/containerd --config /etc/containerd/config.toml
LimitNOFILE=4096
",
    ),
    (
        Place::File("/etc/systemd/system.conf.d/50-mine.conf"),
        "[Manager]
DefaultLimitSTACK=8388608
DefaultLimitNOFILE=4096
DefaultLimitAS=64G
DefaultTimeoutStartSec=90s
",
    ),
];

const MOUNTS: &[Sample] = &[
    (
        Place::EnabledUnit("var-lib-cni.mount"),
        "[Unit]
Before=local-fs.target
[Mount]
What=tmpfs
Where=/var/lib/cni
Type=tmpfs
Options=size=16m,mode=0755
[Install]
RequiredBy=local-fs.target
",
    ),
    (
        Place::File("/etc/fstab"),
        "tmpfs /var/lib/kubelet/pods tmpfs size=64m,mode=0750 0 0
tmpfs /var/lib/cni tmpfs size=16m,nosuid 0 0
/var/cache /data none bind 0 0
",
    ),
];

const SYSCTLS: &[Sample] = &[(
    Place::File("/etc/sysctl.d/50-mine.conf"),
    "net.ipv4.ip_forward = 1
net.ipv4.ip_default_ttl = 64
net.ipv4.ip_local_port_range = 32768 60999
net.ipv4.tcp_rmem = 4096 131072 6291456
net.ipv4.conf.all.arp_ignore = 0
net.core.somaxconn = 4096
",
)];

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Kubelet,
        Self::Containerd,
        Self::Cni,
        Self::Unit,
        Self::Mount,
        Self::Sysctl,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn samples(self) -> &'static [Sample] {
        match self {
            Self::Kubelet => KUBELET,
            Self::Containerd => CONTAINERD,
            Self::Cni => CNI,
            Self::Unit => UNITS,
            Self::Mount => MOUNTS,
            Self::Sysctl => SYSCTLS,
        }
    }
}

impl Place {
    pub fn name(self) -> &'static str {
        match self {
            Self::KubeletConfig => "KubeletConfig",
            Self::File(name) | Self::EnabledUnit(name) => name,
        }
    }

    /// The source that puts `text` here, on the pool's node.
    pub fn manifest(self, pool: Pool, text: &str) -> String {
        match self {
            Self::KubeletConfig => pool.kubelet_config(SOURCE, text),
            Self::File(path) => {
                let own = pool.node.pod_network();
                let own = own.split('/').next().unwrap_or(SUBNET);
                pool.file(SOURCE, path, &text.replace(SUBNET, own))
            }
            Self::EnabledUnit(name) => {
                let unit = json!({"name": name, "enabled": true, "contents": text});
                pool.machine_config(SOURCE, json!({"systemd": {"units": [unit]}}))
            }
        }
    }
}
