//! From sources to a pool's target and to statuses, with no API server.

use std::sync::Arc;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use refit_proto::api::{ControllerConfig, MachineConfig, names};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    outputs::{Outputs, PoolOutput},
    sources::Sources,
    status::{self, Templates},
};
use crate::cache::{Store, Unreadable};

fn add<K: DeserializeOwned + Resource>(store: &mut Store<K>, metadata: Value, spec: Value) {
    let object: K = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
    store.objects.insert(object.name_any(), Arc::new(object));
}

fn metadata(role: &str) -> Value {
    json!({"name": "50-a", "uid": "1", "generation": 1, "labels": {names::ROLE_LABEL: role}})
}

fn controller() -> ControllerConfig {
    ControllerConfig::new(names::CONTROLLER_CONFIG, Default::default())
}

/// The pool `worker`, and one MachineConfig with this file.
fn sources(file: Value) -> Sources {
    let mut sources = Sources::default();
    sources.secrets.synced = true;
    let selector = json!({"machineConfigSelector": {"matchLabels": {names::ROLE_LABEL: "worker"}}});
    add(&mut sources.pools, json!({"name": "worker"}), selector);
    add(
        &mut sources.machine_configs,
        metadata("worker"),
        json!({"files": [file]}),
    );
    sources
}

fn plain() -> Sources {
    sources(json!({"path": "/etc/motd", "text": "hello"}))
}

fn edited(edit: fn(&mut MachineConfig)) -> Sources {
    let mut sources = plain();
    edit(Arc::make_mut(
        sources.machine_configs.objects.get_mut("50-a").unwrap(),
    ));
    sources
}

fn render(sources: Sources) -> Result<PoolOutput, String> {
    let renderer = Outputs::of(controller().into(), sources, 0).renderer;
    Ok(renderer.render("worker", &Default::default())?.0)
}

fn with_unreadable(role: &str) -> Sources {
    let mut sources = plain();
    let metadata = serde_json::from_value(metadata(role)).unwrap();
    let unreadable = Unreadable {
        metadata,
        pool_selector: None,
        error: "a wrong type".into(),
    };
    sources
        .machine_configs
        .unreadable
        .insert("60-b".into(), unreadable);
    sources
}

fn is_deleted(config: &mut MachineConfig) {
    config.metadata.deletion_timestamp =
        serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
}

#[test]
fn only_the_living_sources_of_a_pool_decide_its_target() {
    let target = |sources| render(sources).unwrap().target.name;
    let mut empty = plain();
    empty.machine_configs.objects.clear();
    let (with_file, without) = (target(plain()), target(empty));
    assert_ne!(with_file, without);
    for (case, sources, expected) in [
        (
            "an annotation",
            edited(|config| drop(config.annotations_mut().insert("a".into(), "b".into()))),
            &with_file,
        ),
        (
            "another pool's unreadable source",
            with_unreadable("master"),
            &with_file,
        ),
        (
            "no role",
            edited(|config| config.labels_mut().clear()),
            &without,
        ),
        (
            "a deletion that a finalizer holds up",
            edited(is_deleted),
            &without,
        ),
    ] {
        assert_eq!(target(sources), *expected, "{case}");
    }
}

#[test]
fn a_pool_that_cannot_be_rendered_names_the_cause() {
    let secret =
        || sources(json!({"path": "/etc/token", "secret": {"name": "token", "key": "value"}}));
    let mut unlisted = secret();
    unlisted.secrets.synced = false;
    for (sources, cause) in [
        (
            with_unreadable("worker"),
            "MachineConfig 60-b cannot be read (a wrong type)",
        ),
        (
            sources(json!({"path": "etc/motd", "text": ""})),
            "MachineConfig/50-a",
        ),
        (secret(), "token"),
        (unlisted, "cannot list the Secrets"),
    ] {
        let error = render(sources).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_rendered_config_lists_the_features_that_it_needs() {
    let annotations = render(plain()).unwrap().metadata.annotations.unwrap();
    assert_eq!(annotations[names::REQUIRED_FEATURES_ANNOTATION], "files");
}

#[test]
fn the_fingerprint_follows_what_rendering_reads() {
    let fingerprint = |sources: Sources| sources.fingerprint(&controller());
    for (case, sources, is_new) in [
        (
            "a status",
            edited(|config| config.status = Some(Default::default())),
            false,
        ),
        (
            "a spec",
            edited(|config| config.metadata.generation = Some(2)),
            true,
        ),
        (
            "a label",
            edited(|config| config.labels_mut().clear()),
            true,
        ),
        ("a deletion", edited(is_deleted), true),
        (
            "a new object of the same name",
            edited(|config| config.metadata.uid = Some("2".into())),
            true,
        ),
    ] {
        assert_eq!(
            fingerprint(sources) != fingerprint(plain()),
            is_new,
            "{case}"
        );
    }
}

#[test]
fn one_condition_of_the_controller_config_holds() {
    for (state, expected) in [
        (Templates::Running, "TemplateControllerRunning"),
        (Templates::Completed, "TemplateControllerCompleted"),
        (Templates::Failing("a cause"), "TemplateControllerFailing"),
    ] {
        let conditions =
            status::of_controller(&controller(), state, Timestamp::UNIX_EPOCH).conditions;
        let holding = conditions
            .iter()
            .filter(|condition| !condition.message.is_empty());
        assert_eq!(
            holding.map(|condition| &condition.kind).collect::<Vec<_>>(),
            [expected]
        );
    }
}
