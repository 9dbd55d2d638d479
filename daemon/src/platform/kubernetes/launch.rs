//! Finding the node's kubelet, and how it is started, from its unit's files.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::unit_file;
use refit_support::proxy::Proxies;
use serde::Deserialize;

use super::{DISTRIBUTIONS, Distribution};
use crate::{
    disk::file_name,
    platform::{
        runtime::Runtime,
        systemd::{UnitFile, Units},
    },
    settings::KubeletSettings,
    store::{CredentialProviders, Kubelet},
    view::View,
};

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
    pub(super) distribution: &'static Distribution,
    /// The program that tells the kubelet's version: the kubelet, or the distribution's program.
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
    let enabled = view.list("/etc/systemd/system/multi-user.target.wants")?;
    let known = DISTRIBUTIONS.iter().flat_map(|distribution| {
        let units = distribution.units.iter().copied();
        units.filter(|unit| distribution.embedded_arguments.is_none() || enabled.contains(*unit))
    });
    let units = Units::of(view)?;
    for name in settings
        .unit
        .as_deref()
        .map_or_else(|| known.collect(), |unit| vec![unit])
    {
        if let Some(file) = units.find(name)? {
            return Ok(Some((name.to_owned(), file)));
        }
    }
    Ok(None)
}

impl Launch {
    /// The first minor version in which this kubelet reads any drop-in, if its distribution was late to that.
    pub fn drop_ins_since(&self) -> Option<u32> {
        self.distribution.drop_ins_since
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
            .is_some_and(|program| file_name(program) == "kubelet");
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
        let distribution = Distribution::of_unit(&unit);
        let uses_config_args = written.contains(&format!("${CONFIG_ARGS}"));
        Ok(Some(Self {
            passes_config_dir: flag(&expanded, "config-dir").is_some(),
            arguments: match distribution.embedded_arguments {
                Some(find) => find(view, &expanded)?,
                None if direct => expanded,
                None => running(&unit).unwrap_or_default(),
            },
            program: written
                .into_iter()
                .next()
                .filter(|_| direct || distribution.embedded_arguments.is_some()),
            proxies: Proxies::of(|name| variables.get(name).cloned()),
            exec_start: direct.then(|| line.to_owned()),
            config_args: config_args.filter(|_| uses_config_args),
            distribution,
            unit,
        }))
    }

    /// The names of the flags that are passed, without dashes in front.
    pub(super) fn flags(&self) -> impl Iterator<Item = &str> {
        let flags = self.arguments.iter().filter(|word| word.starts_with('-'));
        flags.filter_map(|flag| flag.trim_start_matches('-').split('=').next())
    }

    pub fn flag(&self, name: &str) -> Option<String> {
        flag(&self.arguments, name)
    }

    /// The directory of drop-ins that the kubelet reads, or is said to.
    pub(super) fn config_dir(&self, settings: &KubeletSettings) -> Option<String> {
        settings
            .config_dir
            .as_deref()
            .map(str::to_owned)
            .or_else(|| self.flag("config-dir"))
            .or_else(|| self.distribution.config_dir.map(str::to_owned))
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
        let socket = given(config.container_runtime_endpoint)
            .unwrap_or_else(|| self.distribution.runtime_socket.into());
        let address = match given(config.healthz_bind_address) {
            Some(address) if address.contains(':') => format!("[{address}]"),
            address => address.unwrap_or_else(|| "127.0.0.1".into()),
        };
        let port = config.healthz_port.unwrap_or(10248);
        Ok(Kubelet {
            unit: self.unit.clone(),
            kubeconfig: settings
                .kubeconfig
                .as_deref()
                .map(str::to_owned)
                .or_else(|| self.flag("kubeconfig"))
                .unwrap_or_else(|| self.distribution.kubeconfig.into()),
            root_dir: self
                .flag("root-dir")
                .unwrap_or_else(|| "/var/lib/kubelet".into()),
            healthz: (port != 0).then(|| format!("http://{address}:{port}/healthz")),
            runtime_unit: Runtime::at_socket(&socket).map(|runtime| runtime.unit.to_owned()),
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
