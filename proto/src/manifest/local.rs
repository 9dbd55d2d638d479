//! Secrets and Nodes among the files, which stand in for the cluster's on a node that has none.
//!
//! Each is parsed only when a config needs it. A repository may hold others, encrypted or for other uses.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use super::{Manifests, Origin};
use crate::{
    api::names::NAMESPACE,
    config::{Bytes, NodeConfig},
    field::Report,
    problem::{ObjectRef, Problem, Problems, Severity},
    secret::{Missing, SecretRef},
    template::{self, NodeValues},
    text::some_of,
};

pub(super) struct Document {
    pub object: ObjectRef,
    pub value: Value,
    pub origin: Origin,
}

impl Document {
    pub fn new(value: Value, origin: Origin) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, name) = (text(&value["kind"]), text(&value["metadata"]["name"]));
        Self {
            object: ObjectRef { kind, name },
            origin,
            value,
        }
    }

    fn locate(&self, problem: Problem, field: &str) -> Problem {
        self.origin.locate(problem.at(&self.object, field))
    }

    fn foreign_namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"]
            .as_str()
            .filter(|namespace| *namespace != NAMESPACE)
    }

    /// As the API server would store it: `stringData` wins.
    fn data(&self) -> Result<BTreeMap<String, Bytes>, Problems> {
        let (report, mut data) = (Report::new(self.object.clone()), BTreeMap::new());
        let secret = report.field("", Some(&self.value));
        secret.get("sops").refuse(
            "this Secret is encrypted",
            "pass the output of `sops --decrypt`",
        );
        for (key, field) in secret.get("data").entries() {
            let lines = field.text().unwrap_or_default().split(['\r', '\n']);
            match STANDARD.decode(lines.collect::<String>()) {
                Ok(bytes) => drop(data.insert(key.to_owned(), bytes.into())),
                Err(_) => field.error("this is not base64", "encode it, or move it to stringData"),
            }
        }
        for (key, field) in secret.get("stringData").entries() {
            data.insert(key.to_owned(), field.text().unwrap_or_default().into());
        }
        let problems = report
            .finish()
            .into_iter()
            .map(|problem| self.origin.locate(problem));
        Problems::check(problems.collect()).map(|_| data)
    }

    fn node_values(&self) -> Result<NodeValues, Problems> {
        let node = serde_path_to_error::deserialize::<_, Node>(&self.value).map_err(|error| {
            let remedy =
                "write it as `kubectl get node -o yaml` does, with quotes around numbers in labels";
            let problem = Problem::error(error.inner().to_string(), remedy);
            self.locate(problem, &error.path().to_string())
        })?;
        Ok(NodeValues::of(&node))
    }
}

impl Manifests {
    fn documents(&self, kind: &str) -> impl Iterator<Item = &Document> {
        self.local
            .iter()
            .filter(move |document| document.object.kind == kind)
    }

    fn secrets_named(&self, name: &str) -> impl Iterator<Item = &Document> {
        self.documents("Secret")
            .filter(move |document| document.object.name == name)
    }

    /// Whether the files have a Secret of this name, for Refit's namespace or for none.
    pub fn has_secret(&self, name: &str) -> bool {
        self.secrets_named(name)
            .any(|document| document.foreign_namespace().is_none())
    }

    /// The value that the files' Secrets give to a reference.
    pub fn secret_value(&self, secret: &SecretRef) -> Result<Bytes, Problems> {
        let configs = self.objects.inputs().machine_configs;
        let mut found = self
            .secrets_named(&secret.name)
            .filter(|document| document.foreign_namespace().is_none());
        let Some(document) = found.next() else {
            let message = format!("these files have no Secret {} for {NAMESPACE}", secret.name);
            let problem = Problem::error(
                message,
                "pass its manifest with -f, with that namespace or none",
            );
            return Err(self.locate(secret.locate(problem, &configs)).into());
        };
        let mut data = document.data()?;
        if let Some(other) = found.find(|other| other.data().ok().as_ref() != Some(&data)) {
            let message = format!("{} defines this Secret differently", document.origin.file);
            return Err(other
                .locate(Problem::error(message, "pass only one"), "metadata.name")
                .into());
        }
        data.remove(&secret.key).ok_or_else(|| {
            let missing = Missing::Key(data.into_keys().collect());
            self.locate(secret.problem(&missing, &configs)).into()
        })
    }

    /// The only Node, or else the one of this name.
    fn node(&self, name: &str) -> Result<&Document, Problems> {
        let nodes: Vec<_> = self.documents("Node").collect();
        let named = nodes
            .iter()
            .find(|document| nodes.len() == 1 || document.object.name == name);
        if let Some(node) = named {
            return Ok(node);
        }
        let problem = if nodes.is_empty() {
            Problem::error(
                "the config has templates, and these files have no Node to fill them in from",
                "pass a Node manifest with -f",
            )
        } else {
            let names = some_of(nodes.iter().map(|document| &document.object.name), 5);
            Problem::error(
                format!("this node is {name}, and these files have the Nodes {names}"),
                "pass only its own",
            )
        };
        Err(problem.into())
    }

    /// Fills in a config from the files' Secrets and Node. Returns the name of the Node, if one was needed.
    pub fn resolve(&self, config: &mut NodeConfig, host: &str) -> Result<Option<String>, Problems> {
        let mut values = BTreeMap::new();
        for (_, secret) in config.secrets() {
            values.insert(secret.clone(), self.secret_value(secret)?);
        }
        let refused = |error: crate::resolve::Error| Problem::error(error.to_string(), "");
        config
            .insert_secrets(|secret| values.get(secret).cloned())
            .map_err(refused)?;
        if !template::any_in(config) {
            return Ok(None);
        }
        let node = self.node(host)?;
        let expanded = config.expand_templates(node.node_values()?);
        expanded.map_err(|error| node.locate(refused(error), ""))?;
        Ok(Some(node.object.name.clone()))
    }

    /// What to say of the Secrets and Nodes that no config will get.
    pub(super) fn unused_local(&self) -> Vec<Problem> {
        let configs = self.objects.inputs().machine_configs;
        let files = || configs.iter().flat_map(|config| &config.spec.files);
        let mut units = configs.iter().flat_map(|config| &config.spec.units);
        let has_templates = files().any(|file| file.template.is_some())
            || units.any(|unit| unit.template.is_some());
        let problem = |document: &Document| {
            let ObjectRef { kind, name } = &document.object;
            let is_named = files()
                .flat_map(|file| file.secrets())
                .any(|secret| secret.name == *name);
            let problem = match (&**kind, document.foreign_namespace()) {
                ("Node", _) if has_templates => return None,
                ("Secret", Some(other)) if is_named && !self.has_secret(name) => {
                    let message = format!("Refit reads no Secret in the namespace {other}");
                    let problem = Problem::warning(message, format!("put it in {NAMESPACE}"));
                    return Some(document.locate(problem, "metadata.namespace"));
                }
                ("Secret", None) if is_named => return None,
                _ => Problem::new(
                    Severity::Note,
                    format!("skipped {kind}/{name}, which no config here reads"),
                    "",
                ),
            };
            Some(
                problem
                    .in_file(&document.origin.file)
                    .on_line(document.origin.lines.find("kind")),
            )
        };
        self.local.iter().filter_map(problem).collect()
    }
}
