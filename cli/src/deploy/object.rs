//! One object of an installation, of any kind.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::NodeSelector;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use refit_proto::api::names::APP_LABEL;
use serde::Serialize;
use serde_json::{Value, json};

/// Server-side apply keeps the fields that others set, and drops those that
/// this manager set and no longer does.
const MANAGER: &str = "refit";

#[derive(Clone, Debug, Serialize, derive_more::Display)]
#[serde(transparent)]
#[display("{} {}", self.kind(), self.name())]
pub struct Object {
    #[serde(skip)]
    resource: ApiResource,
    body: DynamicObject,
}

impl Object {
    pub(super) fn from_typed(object: &impl Serialize) -> Result<Self> {
        let mut body: DynamicObject = serde_json::from_value(serde_json::to_value(object)?)?;
        let types = body.types.as_ref().context("an object has no kind")?;
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types)?);
        if let Some(fields) = body.data.as_object_mut() {
            fields.remove("status");
        }
        Ok(Self { resource, body })
    }

    pub(super) fn parse(yaml: &str) -> Result<Vec<Self>> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
        let objects = documents.iter().map(Self::from_typed);
        objects.map(|object| Ok(object?.labelled())).collect()
    }

    pub(super) fn labelled(mut self) -> Self {
        self.body
            .labels_mut()
            .insert(APP_LABEL.0.into(), APP_LABEL.1.into());
        self
    }

    pub(super) fn with_image(mut self, image: &str) -> Self {
        let field = "/spec/template/spec/containers/0/image";
        if let Some(field) = self.body.data.pointer_mut(field) {
            *field = image.into();
        }
        self
    }

    /// Changes the count of an object that has one.
    pub(super) fn set_replicas(&mut self, count: u32) {
        if let Some(field) = self.body.data.pointer_mut("/spec/replicas") {
            *field = count.into();
        }
    }

    /// Makes the nodes a requirement of a workload that has a node affinity.
    pub(super) fn require_nodes(&mut self, nodes: &NodeSelector) {
        let field = "/spec/template/spec/affinity/nodeAffinity";
        if let Some(affinity) = self.body.data.pointer_mut(field) {
            affinity["requiredDuringSchedulingIgnoredDuringExecution"] = json!(nodes);
        }
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    pub fn name(&self) -> String {
        self.body.name_any()
    }

    pub fn rename(&mut self, name: String) {
        self.body.metadata.name = Some(name);
    }

    /// Everything but the type and the metadata.
    pub fn data(&self) -> &Value {
        &self.body.data
    }

    fn api(&self, client: &Client) -> Api<DynamicObject> {
        match self.body.namespace() {
            Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }

    /// The cluster's copy.
    pub async fn live(&self, client: &Client) -> Result<Option<DynamicObject>> {
        let found = self.api(client).get_opt(&self.name()).await;
        found.with_context(|| format!("cannot read {self}"))
    }

    /// Creates or updates it.
    pub async fn apply(&self, client: &Client) -> Result<()> {
        let params = PatchParams::apply(MANAGER).force();
        let (api, patch) = (self.api(client), Patch::Apply(&self.body));
        let applied = api.patch(&self.name(), &params, &patch).await;
        applied.with_context(|| format!("cannot apply {self}"))?;
        Ok(())
    }

    /// Creates it, and leaves one that exists as it is.
    pub async fn create(&self, client: &Client) -> Result<()> {
        match self
            .api(client)
            .create(&Default::default(), &self.body)
            .await
        {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            Err(error) => Err(error).with_context(|| format!("cannot create {self}")),
        }
    }

    /// Deletes it, if it is there.
    pub async fn delete(&self, client: &Client) -> Result<()> {
        let (api, params) = (self.api(client), DeleteParams::background());
        let deleted = api.delete_opt(&self.name(), &params).await;
        deleted.with_context(|| format!("cannot delete {self}"))?;
        Ok(())
    }
}
