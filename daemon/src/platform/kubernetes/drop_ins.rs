//! Making the kubelet read Refit's drop-ins, while its own config stays as it is.

use anyhow::{Result, anyhow, bail, ensure};
use refit_proto::{
    config::NodeConfig,
    paths::{AUTO_SIZING, AUTO_SIZING_ON, KUBELET_CONFIG_DIR, KUBELET_DROP_IN, SETTINGS, UNIT_DIR},
    plan::kubelet_settings,
    text::environment_line,
};
use serde_json::json;

use super::launch::{CONFIG_ARGS, Launch};
use crate::{
    disk::{Item, parent},
    machine::Size,
    settings::KubeletSettings,
    store::Subject,
    sys,
    view::View,
};

/// It sorts before the rendered drop-in, so that explicit settings win.
const SIZING_DROP_IN: &str = "/etc/kubernetes/kubelet.conf.d/40-refit-auto-sizing.conf";

/// Settings whose flag is not their own name with dashes. A slash leads into a setting.
#[rustfmt::skip]
const FLAGS: &[(&str, &str)] = &[
    ("authentication/anonymous/enabled", "anonymous-auth"),
    ("authentication/webhook/cacheTTL", "authentication-token-webhook-cache-ttl"),
    ("authentication/webhook/enabled", "authentication-token-webhook"),
    ("authentication/x509/clientCAFile", "client-ca-file"),
    ("authorization/mode", "authorization-mode"),
    ("authorization/webhook/cacheAuthorizedTTL", "authorization-webhook-cache-authorized-ttl"),
    ("authorization/webhook/cacheUnauthorizedTTL", "authorization-webhook-cache-unauthorized-ttl"),
    ("contentType", "kube-api-content-type"),
    ("eventRecordQPS", "event-qps"),
    ("imageGCHighThresholdPercent", "image-gc-high-threshold"),
    ("imageGCLowThresholdPercent", "image-gc-low-threshold"),
    ("imageMinimumGCAge", "minimum-image-ttl-duration"),
    ("logging/flushFrequency", "log-flush-frequency"),
    ("logging/format", "logging-format"),
    ("logging/options/json/infoBufferSize", "log-json-info-buffer-size"),
    ("logging/options/json/splitStream", "log-json-split-stream"),
    ("logging/options/text/infoBufferSize", "log-text-info-buffer-size"),
    ("logging/options/text/splitStream", "log-text-split-stream"),
    ("logging/verbosity", "v"),
    ("logging/vmodule", "vmodule"),
    ("podPidsLimit", "pod-max-pids"),
    ("registryPullQPS", "registry-qps"),
    ("reservedSystemCPUs", "reserved-cpus"),
    ("serverTLSBootstrap", "rotate-server-certificates"),
    ("staticPodPath", "pod-manifest-path"),
    ("staticPodURL", "manifest-url"),
    ("staticPodURLHeader", "manifest-url-header"),
];

/// Upstream's formulas for `systemReserved`.
fn reserved(size: Size) -> serde_json::Value {
    let memory = match (size.memory_kib >> 20) as f64 {
        ..=8.0 => 1.0,
        gib @ ..=128.0 => 1.0 + 0.06 * (gib - 8.0),
        gib => 7.72 + 0.02 * (gib - 120.0),
    };
    let cpu = f64::max(0.5, 0.06 + 0.012 * (size.cores as f64 - 1.0));
    json!({
        "cpu": format!("{cpu:.2}"),
        "memory": format!("{}Gi", memory.round()),
        "ephemeral-storage": "1Gi",
    })
}

/// What the paths made here are recorded under.
fn kubelet_subject() -> Subject {
    Subject::KubeletSetting("--config-dir".into())
}

fn refuse_shadowed(launch: &Launch, config: &NodeConfig, sized: bool) -> Result<()> {
    let mut settings = kubelet_settings(config);
    if sized {
        settings.entry("systemReserved".into()).or_default();
    }
    for (key, value) in settings {
        let is_set = |setting: &str| {
            let inner = setting.strip_prefix(&*key);
            inner.is_some_and(|inner| value.pointer(inner).is_some())
        };
        let shadows = |flag: &&str| {
            FLAGS
                .iter()
                .any(|(setting, name)| name == flag && is_set(setting))
                || flag.replace('-', "").eq_ignore_ascii_case(&key)
        };
        if let Some(flag) = launch.flags().find(shadows) {
            bail!(
                "the kubelet setting {key} would have no effect, because {} passes the flag \
                 --{flag}; remove the flag from this node, or the setting from the config",
                launch.unit
            );
        }
    }
    Ok(())
}

/// Asks the view for whatever the config's kubelet settings need, and returns
/// what could not be done in a tree that is not a running node.
pub fn lay_out(
    view: &mut View,
    config: &NodeConfig,
    launch: Option<&Launch>,
    settings: &KubeletSettings,
    size: Option<Size>,
) -> Result<Vec<String>> {
    let (subject, mut notes, mut drop_ins) = (kubelet_subject(), Vec::new(), Vec::new());
    let sizing = String::from_utf8_lossy(config.file(AUTO_SIZING).unwrap_or_default());
    match (
        sizing.lines().any(|line| line.trim() == AUTO_SIZING_ON),
        size,
    ) {
        (false, _) => {}
        (true, None) => notes.push("autoSizingReserved waits for the running node".to_owned()),
        (true, Some(size)) => {
            let file = json!({
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                "systemReserved": reserved(size),
            });
            let item = view.plain_file(&format!("{file:#}\n"));
            view.want(SIZING_DROP_IN, item, &subject)?;
            drop_ins.push(SIZING_DROP_IN);
        }
    }
    let sized = !drop_ins.is_empty();
    let is_rendered = sized || config.file(KUBELET_DROP_IN).is_some();
    let is_drop_in = |path: &&str| parent(path) == KUBELET_CONFIG_DIR && path.ends_with(".conf");
    let files = config
        .paths
        .keys()
        .map(|path| &**path)
        .filter(|path| config.file(path).is_some());
    drop_ins.extend(files.filter(is_drop_in));
    let connected = match launch {
        _ if drop_ins.is_empty() => Ok(()),
        Some(launch) => refuse_shadowed(launch, config, sized)
            .and_then(|()| connect(view, launch, settings, &drop_ins)),
        None if size.is_some() => Err(anyhow!(
            "this node has no kubelet unit; name it as kubelet.unit in {SETTINGS}"
        )),
        None => {
            notes
                .push("the tree has no kubelet unit, so nothing reads the kubelet settings".into());
            Ok(())
        }
    };
    match connected {
        // The author of a file may have a way of their own to make the kubelet read it.
        Err(error) if !is_rendered && !sys::is_transient(&error) => {
            notes.push(format!(
                "the kubelet may not read {KUBELET_CONFIG_DIR}: {error:#}"
            ));
        }
        connected => connected?,
    }
    Ok(notes)
}

/// Makes the kubelet read these files of [`KUBELET_CONFIG_DIR`].
fn connect(
    view: &mut View,
    launch: &Launch,
    settings: &KubeletSettings,
    drop_ins: &[&str],
) -> Result<()> {
    let (subject, own) = (kubelet_subject(), KUBELET_CONFIG_DIR);
    let known = launch.config_dir(settings);
    let directory = known.as_deref().unwrap_or(own);
    refuse_unread(view, launch, directory)?;
    if view.resolve(directory)? != view.resolve(own)? {
        for target in drop_ins {
            let link = format!("{directory}{}", &target[own.len()..]);
            view.want(&link, Item::link(*target), &subject)?;
        }
    }
    match add_flag(launch, directory) {
        _ if launch.passes_config_dir => {}
        Some(text) => {
            let path = view.locate(&format!("{UNIT_DIR}/{}.d/zz-refit.conf", launch.unit))?;
            let item = view.plain_file(&text);
            view.want_own(path, item, &subject)?;
        }
        None => ensure!(
            known.is_some(),
            "{} starts the kubelet through another program, and no --config-dir shows; pass \
             the kubelet that flag, and name the directory as kubelet.config-dir in {SETTINGS}",
            launch.unit
        ),
    }
    Ok(())
}

/// Settings in a directory that the kubelet does not read would pass their trial unseen.
fn refuse_unread(view: &View, launch: &Launch, directory: &str) -> Result<()> {
    let is_literal = |path: &String| path.starts_with('/') && !path.contains(['$', '%']);
    if let Some(read) = launch.flag("config-dir").filter(is_literal) {
        ensure!(
            view.resolve(&read)? == view.resolve(directory)?,
            "the kubelet reads {read}, not {directory}; remove kubelet.config-dir from {SETTINGS}"
        );
    }
    Ok(())
}

/// A drop-in for the unit that adds `--config-dir` and keeps every other flag. `None` if no drop-in can.
fn add_flag(launch: &Launch, directory: &str) -> Option<String> {
    let setting = match (&launch.config_args, &launch.exec_start) {
        (Some(present), _) => {
            environment_line(CONFIG_ARGS, &format!("{present} --config-dir={directory}"))
        }
        (None, Some(line)) => format!("ExecStart=\nExecStart={line} --config-dir={directory}"),
        (None, None) => return None,
    };
    Some(format!("# Written by Refit.\n[Service]\n{setting}\n"))
}

#[cfg(test)]
mod tests {
    use refit_proto::config::Entry;

    use super::*;
    use crate::{
        disk::{Tree, memory::MemoryDisk},
        store::Store,
    };

    #[test]
    fn a_flag_that_refit_gave_a_wrapped_kubelet_is_kept() {
        let disk = MemoryDisk::new();
        let store = Store::at(Tree(&disk)).unwrap();
        let (mut view, settings) = (View::live(&store), KubeletSettings::default());
        let unit = "[Service]\nExecStart=/opt/start-kubelet $KUBELET_CONFIG_ARGS\n";
        let path = format!("{UNIT_DIR}/kubelet.service");
        let item = view.plain_file(unit);
        view.want(&path, item, &kubelet_subject()).unwrap();
        let flag = format!("--config-dir={}", parent(KUBELET_DROP_IN));
        let launch = Launch::find(&view, &settings, |_| Some(vec![flag.clone()])).unwrap();
        let mut config = NodeConfig::default();
        let file = Entry::plain_file("{}");
        config.paths.insert(KUBELET_DROP_IN.parse().unwrap(), file);

        lay_out(&mut view, &config, launch.as_ref(), &settings, None).unwrap();
        let drop_in = view.text(&format!("{path}.d/zz-refit.conf")).unwrap();
        assert!(drop_in.unwrap().contains(&flag));
    }

    #[test]
    fn reservations_grow_with_the_machine() {
        for (gib, cores, memory, cpu) in [
            (7, 2, "1Gi", "0.50"),
            (64, 64, "4Gi", "0.82"),
            (512, 128, "16Gi", "1.58"),
        ] {
            let memory_kib = gib << 20;
            let reserved = reserved(Size { memory_kib, cores });
            assert_eq!(
                (&reserved["memory"], &reserved["cpu"]),
                (&json!(memory), &json!(cpu))
            );
        }
    }
}
