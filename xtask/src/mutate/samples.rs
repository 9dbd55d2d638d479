//! Working configs for the nodes of the complete lab.
//!
//! No typo in one may reach this machine. So none names a device or a directory
//! that a node shares with it, and each sysctl belongs to the node's own network.
//! A wrong address leads nowhere, since the lab has no route out.

use refit_tests::lab::complete::{HOSTS_TOML, PULL_SECRET, REGISTRY_CA};

use super::place::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kubelet,
    Authentication,
    Containerd,
    Cni,
    Unit,
    Mount,
    Sysctl,
    Mirror,
    Ca,
    Login,
    Proxy,
    Firewall,
    Resolver,
    Routes,
}

pub struct Sample {
    pub name: &'static str,
    pub place: Place,
    pub text: &'static str,
}

const fn sample(name: &'static str, place: Place, text: &'static str) -> Sample {
    Sample { name, place, text }
}

const KUBELET: &[Sample] = &[
    sample(
        "eviction",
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
    sample(
        "kubelet-limits",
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

const CONTAINERD: &[Sample] = &[sample(
    "containerd",
    Place::File("/etc/containerd/config.toml"),
    include_str!("../../../tests/node/complete/etc/containerd/config.toml"),
)];

const CNI: &[Sample] = &[sample(
    "cni",
    Place::File("/etc/cni/net.d/10-pods.conflist"),
    r#"{"cniVersion": "1.0.0",
"name": "pods",
"plugins": [{
"type": "bridge",
"mtu": 1500,
"isDefaultGateway": true,
"hairpinMode": true,
"ipam": {
"type": "host-local",
"subnet": "203.0.113.32/27",
"dataDir": "/run/cni"}}]}
"#,
)];

const UNITS: &[Sample] = &[
    sample(
        "before-kubelet",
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
    sample(
        "kubelet-drop-in",
        Place::File("/etc/systemd/system/kubelet.service.d/20-mine.conf"),
        "[Unit]
Requires=containerd.service
[Service]
Environment=KUBELET_KUBECONFIG_ARGS=--kubeconfig=/etc/kubernetes/kubelet.conf
ExecStartPre=/bin/test -d /var/lib/kubelet
LimitNOFILE=4096
",
    ),
    sample(
        "runtime-drop-in",
        Place::File("/etc/systemd/system/containerd.service.d/20-mine.conf"),
        "[Service]
Environment=PATH=/usr/local/bin:/usr/sbin:/usr/bin
ExecStart=
ExecStart=/usr/bin/containerd --config /etc/containerd/config.toml
LimitNOFILE=4096
",
    ),
    sample(
        "manager-limits",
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
    sample(
        "mount-unit",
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
    sample(
        "fstab",
        Place::File("/etc/fstab"),
        "tmpfs /var/lib/kubelet/pods tmpfs size=64m,mode=0750 0 0
tmpfs /var/lib/cni tmpfs size=16m,nosuid 0 0
/var/cache /data none bind 0 0
",
    ),
];

const SYSCTLS: &[Sample] = &[sample(
    "sysctl",
    Place::File("/etc/sysctl.d/50-mine.conf"),
    "net.ipv4.ip_forward = 1
net.ipv4.ip_default_ttl = 64
net.ipv4.ip_local_port_range = 32768 60999
net.ipv4.tcp_rmem = 4096 131072 6291456
net.ipv4.conf.all.arp_ignore = 0
net.core.somaxconn = 4096
",
)];

const AUTHENTICATION: &[Sample] = &[
    sample(
        "authentication",
        Place::KubeletConfig,
        "authentication:
  anonymous:
    enabled: false
  x509:
    clientCAFile: /etc/kubernetes/pki/ca.crt
authorization:
  mode: Webhook
",
    ),
    sample(
        "kubelet-flags",
        Place::File("/etc/default/kubelet"),
        r#"KUBELET_EXTRA_ARGS="--feature-gates=KubeletInUserNamespace=true \
--client-ca-file=/etc/kubernetes/pki/ca.crt \
--address=0.0.0.0 \
--port=10250 \
--cluster-dns=198.51.100.10 \
--anonymous-auth=false"
"#,
    ),
];

const MIRRORS: &[Sample] = &[
    sample(
        "mirror",
        Place::File(HOSTS_TOML),
        r#"server = "https://mirror.lab.test:5443"
ca = "ca.crt"
[host]
"#,
    ),
    sample(
        "mirror-fallback",
        Place::File(HOSTS_TOML),
        r#"server = "https://registry.lab.test:5443"
ca = "ca.crt"
[host."https://mirror.lab.test:5443"]
capabilities = ["pull", "resolve"]
ca = "ca.crt"
"#,
    ),
];

const CAS: &[Sample] = &[sample(
    "registry-ca",
    Place::File(REGISTRY_CA),
    "-----BEGIN CERTIFICATE-----
$CA
-----END CERTIFICATE-----
",
)];

const LOGINS: &[Sample] = &[sample(
    "pull-secret",
    Place::File(PULL_SECRET),
    r#"{"auths": {
"registry.lab.test:5443": {
"username": "lab",
"password": "lab-password"}}}
"#,
)];

const PROXIES: &[Sample] = &[
    sample(
        "runtime-proxy",
        Place::File("/etc/systemd/system/containerd.service.d/20-proxy.conf"),
        "[Service]
Environment=HTTPS_PROXY=http://proxy.lab.test:3128
Environment=NO_PROXY=localhost,203.0.113.0/24
",
    ),
    sample(
        "kubelet-proxy",
        Place::File("/etc/systemd/system/kubelet.service.d/20-proxy.conf"),
        "[Service]
Environment=HTTPS_PROXY=http://proxy.lab.test:3128
Environment=NO_PROXY=localhost,203.0.113.0/24
",
    ),
];

const FIREWALLS: &[Sample] = &[
    sample(
        "firewall-in",
        Place::Firewall(&["INPUT", "FORWARD"]),
        "-m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
-i lo -j ACCEPT
-s 192.0.2.0/24 -p tcp --dport 10250 -j ACCEPT
-s 192.0.2.0/24 -d 203.0.113.0/24 -j ACCEPT
-s 203.0.113.0/24 -j ACCEPT
-j DROP
",
    ),
    sample(
        "firewall-out",
        Place::Firewall(&["OUTPUT"]),
        "-m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
-o lo -j ACCEPT
-d 192.0.2.1 -p udp --dport 53 -j ACCEPT
-d 192.0.2.1 -p tcp --dport 443 -j ACCEPT
-d 192.0.2.1 -p tcp --dport 5443 -j ACCEPT
-d 203.0.113.0/24 -j ACCEPT
-j REJECT
",
    ),
];

const RESOLVERS: &[Sample] = &[
    sample(
        "resolv.conf",
        Place::File("/etc/resolv.conf"),
        "nameserver 192.0.2.1
options timeout:2 attempts:2
",
    ),
    sample(
        "nsswitch.conf",
        Place::File("/etc/nsswitch.conf"),
        "hosts: files dns\n",
    ),
    sample(
        "hosts",
        Place::File("/etc/hosts"),
        "127.0.0.1 localhost
192.0.2.1\tapi.lab.test
192.0.2.1\tregistry.lab.test
",
    ),
];

const ROUTES: &[Sample] = &[sample(
    "routes",
    Place::Routes,
    "192.0.2.1/32 dev eth0
198.51.100.0/24 via 192.0.2.1
203.0.113.0/24 via 192.0.2.1
",
)];

impl Kind {
    pub const ALL: [Self; 14] = [
        Self::Kubelet,
        Self::Authentication,
        Self::Containerd,
        Self::Cni,
        Self::Unit,
        Self::Mount,
        Self::Sysctl,
        Self::Mirror,
        Self::Ca,
        Self::Login,
        Self::Proxy,
        Self::Firewall,
        Self::Resolver,
        Self::Routes,
    ];

    pub fn samples(self) -> &'static [Sample] {
        match self {
            Self::Kubelet => KUBELET,
            Self::Authentication => AUTHENTICATION,
            Self::Containerd => CONTAINERD,
            Self::Cni => CNI,
            Self::Unit => UNITS,
            Self::Mount => MOUNTS,
            Self::Sysctl => SYSCTLS,
            Self::Mirror => MIRRORS,
            Self::Ca => CAS,
            Self::Login => LOGINS,
            Self::Proxy => PROXIES,
            Self::Firewall => FIREWALLS,
            Self::Resolver => RESOLVERS,
            Self::Routes => ROUTES,
        }
    }

    /// Whether a running kubelet can hide such a mistake, behind an open
    /// connection or a login that it remembers.
    pub fn can_be_latent(self) -> bool {
        matches!(
            self,
            Self::Login | Self::Firewall | Self::Resolver | Self::Routes
        )
    }
}

/// Every sample, with its kind.
pub fn all() -> impl Iterator<Item = (Kind, &'static Sample)> {
    let of_kind = |kind: Kind| kind.samples().iter().map(move |sample| (kind, sample));
    Kind::ALL.into_iter().flat_map(of_kind)
}
