//! What `kubeadm upgrade node` does to the kubelet's files, but that the node keeps its settings. Pure.
//!
//! kubeadm starts from the cluster's config and applies the patches that it is given. Nothing
//! on the node records those patches, or edits by hand, except the config that they led to.

use anyhow::{Context, Result};
use refit_proto::unit_file;
use serde_json::{Map, Value, json};

use crate::{platform::kubernetes::flag, sys::Version};

pub const CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub const INSTANCE: &str = "/var/lib/kubelet/instance-config.yaml";

const VARIABLE: &str = "KUBELET_KUBEADM_ARGS";
const ENDPOINT: &str = "containerRuntimeEndpoint";
const ENDPOINT_FLAG: &str = "container-runtime-endpoint";
/// From this minor version on, the runtime's address is in [`INSTANCE`].
const INSTANCE_SINCE: u32 = 34;
/// Flags that kubeadm has written, each with the minor version that no longer has it.
const DROPPED: [(&str, u32); 2] = [("container-runtime", 27), ("pod-infra-container-image", 35)];

type Settings = Map<String, Value>;

pub struct Files {
    pub config: String,
    pub flags: String,
    pub instance: Option<String>,
}

fn parse(text: &str, name: &str) -> Result<Settings> {
    serde_saphyr::from_str(text)
        .ok()
        .with_context(|| format!("{name} is not a kubelet config; correct it"))
}

/// The settings in which the cluster's config differs from the node's, but for the runtime's address.
#[derive(Debug, Default, PartialEq)]
pub struct Differences {
    /// The node lacked these, and gets them.
    pub added: Vec<String>,
    /// The node keeps its own values of these.
    pub kept: Vec<String>,
}

/// `of_cluster` is the config in kubeadm's ConfigMap.
pub fn upgrade(old: &Files, of_cluster: Option<&str>, to: Version) -> Result<(Files, Differences)> {
    let own = parse(&old.config, CONFIG)?;
    let of_cluster = of_cluster.map(|text| parse(text, "the ConfigMap kubelet-config"));
    let (mut config, mut differences) = (own.clone(), Differences::default());
    for (key, value) in of_cluster.transpose()?.unwrap_or_default() {
        match own.get(&key) {
            _ if key == ENDPOINT => {}
            Some(present) if *present == value => {}
            Some(_) => differences.kept.push(key),
            None => {
                config.insert(key.clone(), value);
                differences.added.push(key);
            }
        }
    }
    let mut assignments = unit_file::parse(&old.flags).into_iter();
    let assignment = assignments.rfind(|(_, key, _)| key == VARIABLE);
    let line = assignment.map(|(.., value)| value).unwrap_or_default();
    let words: Vec<_> = line
        .trim_matches('"')
        .split_whitespace()
        .map(str::to_owned)
        .collect();

    let mut dropped: Vec<_> = DROPPED
        .iter()
        .filter(|(_, since)| to.minor >= *since)
        .map(|(name, _)| *name)
        .collect();
    let of_instance = old
        .instance
        .as_deref()
        .map(|text| parse(text, INSTANCE))
        .transpose()?;
    let of_instance = of_instance.and_then(|settings| settings.get(ENDPOINT).cloned());
    let of_flag = flag(&words, ENDPOINT_FLAG)
        .map(Value::from)
        .filter(|_| to.minor >= INSTANCE_SINCE);
    let endpoint = of_instance
        .or(of_flag.clone())
        .or(own.get(ENDPOINT).cloned());
    dropped.extend((of_flag.is_some() && of_flag == endpoint).then_some(ENDPOINT_FLAG));
    let mut instance = old.instance.clone();
    if instance.is_none() && to.minor >= INSTANCE_SINCE {
        let address = endpoint.clone().unwrap_or("".into());
        let settings = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", ENDPOINT: address});
        instance = Some(serde_saphyr::to_string(&settings)?);
    }
    config.extend(endpoint.map(|address| (ENDPOINT.to_owned(), address)));

    let is_dropped = |word: &str| {
        dropped
            .iter()
            .any(|name| word.split('=').next() == Some(&format!("--{name}")))
    };
    let is_value_of_dropped =
        |at: usize| at > 0 && !words[at - 1].contains('=') && is_dropped(&words[at - 1]);
    let kept = words
        .iter()
        .enumerate()
        .filter(|(at, word)| !is_dropped(word) && !is_value_of_dropped(*at));
    let kept: Vec<_> = kept.map(|(_, word)| &**word).collect();
    let files = Files {
        config: if config == own {
            old.config.clone()
        } else {
            serde_saphyr::to_string(&config)?
        },
        flags: if kept.len() == words.len() {
            old.flags.clone()
        } else {
            old.flags.replace(&line, &format!("\"{}\"", kept.join(" ")))
        },
        instance,
    };
    Ok((files, differences))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_gets_its_files_and_the_node_keeps_its_settings() {
        let old = Files {
            config: "maxPods: 110\nresolvConf: /run/resolv.conf\n".into(),
            flags: "KUBELET_KUBEADM_ARGS=\"--container-runtime-endpoint unix:///a --pod-infra-container-image=b --v=2\"\n".into(),
            instance: None,
        };
        let to = |version| {
            upgrade(
                &old,
                Some("maxPods: 150\nmode: 'on'"),
                Version::find(version).unwrap(),
            )
            .unwrap()
        };
        let (files, Differences { added, kept }) = to("1.33.9");
        assert_eq!((files.flags, files.instance), (old.flags.clone(), None));
        assert_eq!([added, kept], [["mode"], ["maxPods"]]);
        // The kubelet reads YAML 1.1, where a bare `on` is true.
        assert!(files.config.contains("mode: \"on\""), "{}", files.config);

        let (files, _) = to("1.34.0");
        assert_eq!(
            files.flags,
            "KUBELET_KUBEADM_ARGS=\"--pod-infra-container-image=b --v=2\"\n"
        );
        assert_eq!(
            parse(&files.instance.unwrap(), "").unwrap()[ENDPOINT],
            "unix:///a"
        );
        let expected = json!({"maxPods": 110, "mode": "on", "resolvConf": "/run/resolv.conf", ENDPOINT: "unix:///a"});
        assert_eq!(Value::from(parse(&files.config, "").unwrap()), expected);
        let undone = Files {
            instance: to("1.34.0").0.instance,
            config: old.config.clone(),
            flags: old.flags.clone(),
        };
        let again = upgrade(&undone, None, Version::find("1.34.0").unwrap()).unwrap();
        assert_eq!(again.0.flags, files.flags);
        assert_eq!(to("1.35.0").0.flags, "KUBELET_KUBEADM_ARGS=\"--v=2\"\n");
    }
}
