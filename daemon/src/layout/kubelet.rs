//! Finding the node's kubelet, and how it is started, from its unit's files.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::unit_file;
use refit_support::proxy::Proxies;
use serde::Deserialize;

use super::{View, settings::KubeletSettings, unit_file::UnitFile};
use crate::store::{CredentialProviders, Kubelet};

const KUBELET_UNIT: &str = "kubelet.service";

/// Distributions that start the kubelet themselves: the unit, and the directory's name.
const RANCHER: [(&str, &str); 4] = [
    ("k3s.service", "k3s"),
    ("k3s-agent.service", "k3s"),
    ("rke2-server.service", "rke2"),
    ("rke2-agent.service", "rke2"),
];

/// The runtimes' units, by a word in the socket's path.
const RUNTIMES: [(&str, &str); 3] = [
    ("/crio", "crio.service"),
    ("/cri-dockerd", "cri-docker.service"),
    ("/run/containerd/", "containerd.service"),
];

/// The variable of kubeadm's unit that neither the package nor an upgrade rewrites.
pub(super) const CONFIG_ARGS: &str = "KUBELET_CONFIG_ARGS";

/// How the kubelet is started.
pub struct Launch {
    pub unit: String,
    /// The kubelet's arguments, as far as they can be known.
    arguments: Vec<String>,
    /// `ExecStart` as written, if it runs the kubelet itself and not a wrapper.
    pub(super) exec_start: Option<String>,
    /// The value of [`CONFIG_ARGS`], if a drop-in can override it.
    pub(super) config_args: Option<String>,
    /// Whether the unit's own files pass `--config-dir`. In a running
    /// kubelet's arguments, the flag may be the one that Refit added.
    pub(super) passes_config_dir: bool,
    /// The directory of k3s's or RKE2's agent.
    pub(super) rancher: Option<String>,
    /// The program that tells the kubelet's version: itself, k3s or RKE2.
    pub program: Option<String>,
    proxies: Proxies,
}

/// The keys of a kubelet config that tell how to check on it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    healthz_port: Option<u16>,
    healthz_bind_address: Option<String>,
    container_runtime_endpoint: Option<String>,
    static_pod_path: Option<String>,
    max_pods: Option<i64>,
}

impl Config {
    fn over(self, base: Self) -> Self {
        Self {
            healthz_port: self.healthz_port.or(base.healthz_port),
            healthz_bind_address: self.healthz_bind_address.or(base.healthz_bind_address),
            container_runtime_endpoint: self
                .container_runtime_endpoint
                .or(base.container_runtime_endpoint),
            static_pod_path: self.static_pod_path.or(base.static_pod_path),
            max_pods: self.max_pods.or(base.max_pods),
        }
    }
}

fn words(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_default()
}

fn find_unit(view: &View, settings: &KubeletSettings) -> Result<Option<(String, UnitFile)>> {
    let mut names = vec![KUBELET_UNIT];
    // RKE2 installs both of its units, and enables one.
    let enabled = view.list("/etc/systemd/system/multi-user.target.wants")?;
    names.extend(
        RANCHER
            .iter()
            .map(|(unit, _)| *unit)
            .filter(|unit| enabled.contains(*unit)),
    );
    for name in settings.unit.as_deref().map_or(names, |unit| vec![unit]) {
        if let Some(file) = UnitFile::find(view, name)? {
            return Ok(Some((name.to_owned(), file)));
        }
    }
    Ok(None)
}

/// The kubelet's flags among the words of k3s's or RKE2's command, or else in its config file.
fn rancher_arguments(view: &View, name: &str, command: &[String]) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Flags {
        One(String),
        Several(Vec<String>),
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct File {
        kubelet_arg: Flags,
    }
    let starts = (0..command.len()).filter(|at| command[*at].starts_with("--kubelet-arg"));
    let pairs = starts.map(|at| &command[at..command.len().min(at + 2)]);
    let mut flags = Vec::from_iter(pairs.filter_map(|pair| match pair[0].split_once('=') {
        Some((_, flag)) => Some(flag.to_owned()),
        None => pair.get(1).cloned(),
    }));
    if flags.is_empty() {
        let text = view.text(&format!("/etc/rancher/{name}/config.yaml"))?;
        match serde_saphyr::from_str(&text.unwrap_or_default()) {
            Ok(File {
                kubelet_arg: Flags::One(flag),
            }) => flags.push(flag),
            Ok(File {
                kubelet_arg: Flags::Several(several),
            }) => flags = several,
            Err(_) => {}
        }
    }
    let dashed = |flag: String| format!("--{}", flag.trim_start_matches('-'));
    Ok(flags.into_iter().map(dashed).collect())
}

impl Launch {
    pub fn is_rancher(&self) -> bool {
        self.rancher.is_some()
    }

    /// `running` gives the arguments of a unit's main process. They stand in
    /// where the unit starts a wrapper script.
    pub fn find(
        view: &View,
        settings: &KubeletSettings,
        running: impl Fn(&str) -> Option<Vec<String>>,
    ) -> Result<Option<Self>> {
        let Some((unit, file)) = find_unit(view, settings)? else {
            return Ok(None);
        };
        let mut variables = BTreeMap::new();
        for word in file
            .settings
            .values("Service", "Environment")
            .into_iter()
            .flat_map(words)
        {
            let assignment = word.split_once('=');
            variables.extend(assignment.map(|(k, v)| (k.to_owned(), v.replace("%%", "%"))));
        }
        let mut config_args = Some(variables.get(CONFIG_ARGS).cloned().unwrap_or_default());
        for path in file.settings.values("Service", "EnvironmentFile") {
            let text = view.text(path.trim_start_matches('-'))?.unwrap_or_default();
            for (_, key, value) in unit_file::parse(&text) {
                config_args.take_if(|_| key == CONFIG_ARGS);
                variables.insert(key, words(&value).join(" "));
            }
        }
        let line = file
            .settings
            .values("Service", "ExecStart")
            .pop()
            .unwrap_or_default();
        let written = words(line);
        let direct = written
            .first()
            .is_some_and(|p| p.rsplit('/').next() == Some("kubelet"));
        let expanded: Vec<_> = written
            .iter()
            .flat_map(|word| match word.strip_prefix('$') {
                Some(name) => words(
                    variables
                        .get(name.trim_matches(['{', '}']))
                        .map_or("", |v| v),
                ),
                None => vec![word.clone()],
            })
            .collect();
        let rancher = RANCHER.iter().find(|(known, _)| *known == unit);
        let uses_config_args = written.contains(&format!("${CONFIG_ARGS}"));
        Ok(Some(Self {
            passes_config_dir: flag(&expanded, "config-dir").is_some(),
            arguments: match rancher {
                Some((_, name)) => rancher_arguments(view, name, &expanded)?,
                None if direct => expanded,
                None => running(&unit).unwrap_or_default(),
            },
            program: written
                .into_iter()
                .next()
                .filter(|_| direct || rancher.is_some()),
            proxies: Proxies::of(|name| variables.get(name).cloned()),
            exec_start: direct.then(|| line.to_owned()),
            config_args: config_args.filter(|_| uses_config_args),
            rancher: rancher.map(|(_, name)| format!("/var/lib/rancher/{name}/agent")),
            unit,
        }))
    }

    /// The names of the flags that are passed, without dashes in front.
    pub(super) fn flags(&self) -> impl Iterator<Item = &str> {
        let flags = self.arguments.iter().filter(|word| word.starts_with('-'));
        flags.filter_map(|flag| flag.trim_start_matches('-').split('=').next())
    }

    pub(super) fn flag(&self, name: &str) -> Option<String> {
        flag(&self.arguments, name)
    }

    /// The directory of drop-ins that the kubelet reads, or is said to.
    pub(super) fn config_dir(&self, settings: &KubeletSettings) -> Option<String> {
        settings
            .config_dir
            .as_deref()
            .map(str::to_owned)
            .or_else(|| self.flag("config-dir"))
            .or_else(|| Some(format!("{}/etc/kubelet.conf.d", self.rancher.as_ref()?)))
    }

    /// The text of the kubelet's config, which may be empty, and then that of each drop-in.
    pub(super) fn config_files(
        &self,
        view: &View,
        settings: &KubeletSettings,
    ) -> Result<Vec<String>> {
        let main = self
            .flag("config")
            .map(|path| view.text(&path))
            .transpose()?;
        let mut texts = vec![main.flatten().unwrap_or_default()];
        if let Some(directory) = self.config_dir(settings) {
            let names = view.list(&directory)?.into_iter();
            for name in names.filter(|name| name.ends_with(".conf")) {
                texts.extend(view.text(&format!("{directory}/{name}"))?);
            }
        }
        Ok(texts)
    }

    /// A config file that cannot be read counts as empty: the trial will show the rest.
    fn config(&self, view: &View, settings: &KubeletSettings) -> Result<Config> {
        let mut config = Config::default();
        for text in self.config_files(view, settings)? {
            config = (serde_saphyr::from_str::<Config>(&text).unwrap_or_default()).over(config);
        }
        let flags = Config {
            healthz_port: self.flag("healthz-port").and_then(|v| v.parse().ok()),
            healthz_bind_address: self.flag("healthz-bind-address"),
            container_runtime_endpoint: self.flag("container-runtime-endpoint"),
            static_pod_path: self.flag("pod-manifest-path"),
            max_pods: self.flag("max-pods").and_then(|v| v.parse().ok()),
        };
        Ok(flags.over(config))
    }

    pub fn describe(&self, view: &View, settings: &KubeletSettings) -> Result<Kubelet> {
        let config = self.config(view, settings)?;
        let given = |value: Option<String>| value.filter(|value| !value.is_empty());
        let socket = given(config.container_runtime_endpoint).unwrap_or_else(|| {
            let prefix = self.rancher.as_ref().map_or("", |_| "/k3s");
            format!("/run{prefix}/containerd/containerd.sock")
        });
        let address = match given(config.healthz_bind_address) {
            Some(address) if address.contains(':') => format!("[{address}]"),
            address => address.unwrap_or_else(|| "127.0.0.1".into()),
        };
        let port = config.healthz_port.unwrap_or(10248);
        let runtime = RUNTIMES.iter().find(|(word, _)| socket.contains(word));
        Ok(Kubelet {
            unit: self.unit.clone(),
            kubeconfig: settings
                .kubeconfig
                .as_deref()
                .map(str::to_owned)
                .or_else(|| self.flag("kubeconfig"))
                .or_else(|| Some(format!("{}/kubelet.kubeconfig", self.rancher.as_ref()?)))
                .unwrap_or_else(|| "/etc/kubernetes/kubelet.conf".into()),
            root_dir: self
                .flag("root-dir")
                .unwrap_or_else(|| "/var/lib/kubelet".into()),
            healthz: (port != 0).then(|| format!("http://{address}:{port}/healthz")),
            runtime_unit: runtime.map(|(_, unit)| (*unit).to_owned()),
            runtime_socket: socket.trim_start_matches("unix://").to_owned(),
            static_pods: given(config.static_pod_path),
            config_dir: self.exec_start.as_ref().and(self.flag("config-dir")),
            max_pods: config.max_pods.filter(|pods| *pods > 0).unwrap_or(110),
            proxies: self.proxies.0.clone(),
            version: None,
            credential_providers: self
                .flag("image-credential-provider-config")
                .zip(self.flag("image-credential-provider-bin-dir"))
                .map(|(config, directory)| CredentialProviders { config, directory }),
        })
    }
}

/// The kubelet as the node's files start it now. `running` is as for [`Launch::find`].
pub fn present(
    view: &View,
    settings: &KubeletSettings,
    running: impl Fn(&str) -> Option<Vec<String>>,
) -> Result<Option<Kubelet>> {
    let launch = Launch::find(view, settings, running)?;
    launch
        .map(|launch| launch.describe(view, settings))
        .transpose()
}

/// The value of the last `--name=value` or `--name value`.
pub fn flag(arguments: &[String], name: &str) -> Option<String> {
    let mut places = arguments.iter().enumerate().rev();
    places.find_map(
        |(at, word)| match word.strip_prefix("--")?.strip_prefix(name)? {
            "" => arguments.get(at + 1).cloned(),
            rest => rest.strip_prefix('=').map(str::to_owned),
        },
    )
}
