//! What a document is, and the typed object in it.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray,
};
use serde_json::{Value, json};

use super::{Object, metadata, rules, schema::Checker};
use crate::{
    api::{crds, names::GROUP},
    field::{Report, closest},
    problem::{Problem, Severity},
};

pub struct Kind {
    pub name: String,
    api_version: String,
    schema: Schema,
}

static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    let written = crds().into_iter().map(|crd| crd.spec);
    let written = written.filter(|crd| Object::KINDS.contains(&crd.names.kind.as_str()));
    let kinds = written.filter_map(|crd| {
        let version = crd.versions.into_iter().next()?;
        let mut schema = version.schema?.open_api_v3_schema?;
        schema.required = None;
        let properties = schema.properties.as_mut()?;
        for key in ["apiVersion", "kind", "metadata", "status"] {
            properties.insert(key.to_owned(), Schema::default());
        }
        let names = ["name", "labels", "annotations"].map(|key| (key.into(), Schema::default()));
        properties.get_mut("metadata")?.properties = Some(BTreeMap::from(names));
        let spec = properties.get_mut("spec")?.properties.iter_mut().flatten();
        spec.filter(|(key, _)| ["files", "units"].contains(&key.as_str()))
            .for_each(|(_, list)| keep_only_types(list));
        Some(Kind {
            name: crd.names.kind,
            api_version: format!("{}/{}", crd.group, version.name),
            schema,
        })
    });
    kinds.collect()
});

/// Rendering checks the values of `spec.files` and `spec.units`, with better words than a pattern has.
fn keep_only_types(schema: &mut Schema) {
    (schema.pattern, schema.minimum, schema.maximum) = (None, None, None);
    if let Some(JSONSchemaPropsOrArray::Schema(each)) = &mut schema.items {
        keep_only_types(each);
    }
    let members = schema.properties.iter_mut().flatten();
    members.for_each(|(_, member)| keep_only_types(member));
}

pub enum DocumentType {
    Empty,
    /// A `List`, or a bare list of objects.
    List,
    Butane,
    Known(&'static Kind),
    /// A Secret or a Node.
    Local,
    /// Skipped with a note, or refused.
    Other(Box<Problem>),
}

pub fn machine_config() -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name == "MachineConfig")
}

pub fn classify(document: &Value) -> DocumentType {
    let refused =
        |message: &str, remedy: &str| DocumentType::Other(Problem::error(message, remedy).into());
    let skipped = |what: &str| {
        let message = format!("skipped {what}, which Refit does not read");
        DocumentType::Other(Problem::new(Severity::Note, message, "").into())
    };
    let members = match document {
        Value::Null => return DocumentType::Empty,
        Value::Object(members) if members.is_empty() => return DocumentType::Empty,
        Value::Object(members) => members,
        Value::Array(items) if items.iter().any(|i| i.get("kind").is_some()) => {
            return DocumentType::List;
        }
        Value::Array(_) => return skipped("a list"),
        _ => {
            return refused(
                "this is plain text, not a manifest",
                "start with apiVersion and kind",
            );
        }
    };
    let has = |key: &str| members.contains_key(key);
    let api_version = document["apiVersion"].as_str().unwrap_or_default();
    let group = api_version.split('/').next().unwrap_or_default();
    let Some(kind) = document["kind"].as_str() else {
        return if has("variant") {
            DocumentType::Butane
        } else if has("ignition") {
            let remedy = "put it under spec.config of a MachineConfig";
            refused("this is a bare Ignition config", remedy)
        } else if has("metadata") || has("spec") || group == GROUP {
            let remedy =
                "add one, such as `kind: MachineConfig`, or `variant: openshift` to a Butane file";
            refused("the document has no kind", remedy)
        } else {
            skipped("a document with no kind")
        };
    };
    if kind.ends_with("List") && has("items") {
        return DocumentType::List;
    }
    if api_version == "v1" && ["Secret", "Node"].contains(&kind) {
        return DocumentType::Local;
    }
    // Other projects use these names of kinds too, in groups of their own.
    let ours = KINDS.iter().filter(|known| {
        let own = known.api_version.split('/').next();
        !group.contains('.') || group.ends_with(".openshift.io") || closest(group, own).is_some()
    });
    let meant = closest(kind, ours.map(|known| known.name.as_str()));
    // One of upstream's, and not a typo of MachineConfig.
    let meant = meant.filter(|_| kind != "MachineOSConfig");
    match KINDS
        .iter()
        .find(|known| Some(known.name.as_str()) == meant)
    {
        Some(known) if known.name == kind && known.api_version == api_version => {
            DocumentType::Known(known)
        }
        Some(known) if known.name == kind => refused(
            &format!("{kind} has no apiVersion {api_version:?}"),
            &format!("write `apiVersion: {}`", known.api_version),
        ),
        Some(known) => refused(
            &format!("unknown kind {kind}"),
            &format!("did you mean {}?", known.name),
        ),
        None if group == GROUP => {
            let message = format!("skipped a {kind}: Refit does not have this kind");
            let remedy = format!("it reads {}", Object::KINDS.join(", "));
            DocumentType::Other(Problem::warning(message, remedy).into())
        }
        None => skipped(&match document["metadata"]["name"].as_str() {
            Some(name) => format!("{kind}/{name}"),
            None => format!("a {kind}"),
        }),
    }
}

impl Kind {
    /// As much of the object as is valid, so that its other problems are found too.
    pub fn read(&self, mut document: Value, checker: &Checker, report: &Report) -> Option<Object> {
        let members = document.as_object_mut()?;
        members.remove("status");
        if members.get("spec").is_none_or(Value::is_null) {
            members.insert("spec".to_owned(), json!({}));
        }
        let written = members.remove("metadata");
        let metadata = match &written {
            Some(_) => metadata::read(
                &report.field("metadata", written.as_ref()),
                &report.object().name,
            ),
            None => {
                let message = "with no metadata this is a fragment, which kubectl does not apply";
                report.warn("metadata", message, "give it a name");
                json!({"name": report.object().name})
            }
        };
        let mut valid = checker.check(&report.field("", Some(&document)), &self.schema, None)?;
        drop(document);
        valid["metadata"] = metadata;
        match Object::from_value(&self.name, valid)? {
            Ok(object) => {
                rules::check(&object, report);
                Some(object)
            }
            Err(error) => {
                if !report.has_errors() {
                    report.error(
                        &error.path().to_string(),
                        error.inner().to_string(),
                        "correct it",
                    );
                }
                None
            }
        }
    }
}
