//! What the ControllerConfig gives every node. With nothing set, that is nothing.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};

use super::{generated, with_files};
use crate::{
    api::{
        ControllerConfigSpec, MachineConfig, Proxy,
        names::{CONTROLLER_CONFIG, MASTER, WORKER},
    },
    config::{NodeConfig, Unit},
    field::Report,
    kubelet,
    paths::{KUBELET_DROP_IN, PROXY_DROP_IN},
    problem::{ObjectRef, Problems},
    text::environment_line,
};

/// Where Debian's family and Fedora's look for extra authorities.
const ANCHORS: [&str; 2] = [
    "/usr/local/share/ca-certificates/refit-ca-bundle.crt",
    "/etc/pki/ca-trust/source/anchors/refit-ca-bundle.crt",
];
const PROXIED: [&str; 3] = ["kubelet.service", "containerd.service", "crio.service"];

pub struct Templates {
    base: NodeConfig,
    /// What KubeletConfigs are laid over.
    pub kubelet: Map<String, Value>,
}

/// The templates of both roles, or what is wrong with the ControllerConfig.
pub fn templates(controller: &ControllerConfigSpec) -> Result<Vec<MachineConfig>, Problems> {
    let templates = Templates::new(controller)?;
    let both = [MASTER, WORKER].map(|role| templates.of_role(role));
    Ok(both.into_iter().flatten().collect())
}

impl Templates {
    pub fn new(controller: &ControllerConfigSpec) -> Result<Self, Problems> {
        let report = Report::new(ObjectRef {
            kind: "ControllerConfig".to_owned(),
            name: CONTROLLER_CONFIG.to_owned(),
        });
        let bundle = filled(&controller.additional_trust_bundle);
        let bundle = bundle.and_then(|encoded| trust_bundle(encoded, &report));
        let anchors = bundle
            .iter()
            .flat_map(|pem| ANCHORS.map(|path| (path.into(), pem.clone())));
        let mut base = with_files(anchors);
        if let Some(text) = controller.proxy.as_ref().and_then(|p| proxy(p, &report)) {
            let unit = Unit {
                drop_ins: [(PROXY_DROP_IN.to_owned(), text)].into(),
                ..Unit::default()
            };
            let names = PROXIED.iter().filter_map(|name| name.parse().ok());
            base.units.extend(names.map(|name| (name, unit.clone())));
        }
        let mut kubelet = Map::new();
        if let Some(text) = filled(&controller.cluster_dns_ip) {
            match text.parse::<IpAddr>() {
                Ok(address) => drop(kubelet.insert("clusterDNS".into(), json!([address]))),
                Err(_) => report.error(
                    "spec.clusterDNSIP",
                    format!("{text:?} is not an IP address"),
                    "give the address of the cluster's DNS Service, such as 10.96.0.10",
                ),
            }
        }
        Problems::check(report.finish())?;
        Ok(Self { base, kubelet })
    }

    /// `00-<role>` and `01-<role>-kubelet`.
    pub fn of_role(&self, role: &str) -> [MachineConfig; 2] {
        let drop_in = || {
            (
                KUBELET_DROP_IN.into(),
                kubelet::drop_in(self.kubelet.clone()),
            )
        };
        let kubelet = with_files((!self.kubelet.is_empty()).then(drop_in));
        [
            generated(&format!("00-{role}"), role, &self.base),
            generated(&format!("01-{role}-kubelet"), role, &kubelet),
        ]
    }
}

fn filled(text: &Option<String>) -> Option<&str> {
    text.as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

fn trust_bundle(text: &str, report: &Report) -> Option<Vec<u8>> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    let decode = |text: &str| STANDARD.decode(text.split_whitespace().collect::<String>());
    let pem = match decode(text) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => text.to_owned(),
    };
    let is_whole = |block: &str| {
        let body = block.split_once("-----END CERTIFICATE-----");
        body.is_some_and(|(body, _)| decode(body).is_ok_and(|der| !der.is_empty()))
    };
    let field = "spec.additionalTrustBundle";
    if pem.contains("PRIVATE KEY-----") {
        let remedy = "leave only certificates in it";
        report.error(field, "the bundle holds a private key", remedy);
        None
    } else if !pem.contains(BEGIN) || !pem.split(BEGIN).skip(1).all(is_whole) {
        let remedy = "give PEM certificates, encoded with `base64 -w0`";
        report.error(field, "this is not a bundle of certificates", remedy);
        None
    } else {
        Some(format!("{}\n", pem.trim_end()).into_bytes())
    }
}

/// The drop-in, if anything is set. A proxy's URL may hold a password, so no message quotes it.
fn proxy(proxy: &Proxy, report: &Report) -> Option<String> {
    let mut lines = String::new();
    for (key, variable, value) in [
        ("httpProxy", "HTTP_PROXY", &proxy.http_proxy),
        ("httpsProxy", "HTTPS_PROXY", &proxy.https_proxy),
        ("noProxy", "NO_PROXY", &proxy.no_proxy),
    ] {
        let Some(value) = filled(value) else { continue };
        let field = format!("spec.proxy.{key}");
        if value.contains(char::is_control) {
            report.error(
                &field,
                "this has a control character",
                "write it on one line",
            );
        } else if key != "noProxy" && !is_proxy_url(value) {
            let remedy = "write it like http://proxy.example.com:3128";
            report.error(&field, "this is not the URL of a proxy", remedy);
        }
        lines.extend([&environment_line(variable, value), "\n"]);
    }
    (!lines.is_empty()).then(|| format!("[Service]\n{lines}"))
}

/// Go takes a proxy with no scheme for an HTTP one.
fn is_proxy_url(text: &str) -> bool {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    ["http", "https", "socks5", "socks5h"].contains(&scheme)
        && !rest.is_empty()
        && !rest.starts_with([':', '/'])
        && !rest.contains(char::is_whitespace)
}
