//! Keeping the sources' revisions in the cluster. Only their names are in memory.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PartialObjectMeta, PostParams},
};
use refit_proto::api::{Revision, SourceRevision};
use refit_support::requests;

use super::outputs::Renderer;

const PAGE_SIZE: u32 = 200;
/// A revision can be as large as a source, and is in memory a few times while it is written.
const WRITES_AT_ONCE: usize = 4;

pub struct Revisions {
    api: Api<SourceRevision>,
    names: Api<PartialObjectMeta<SourceRevision>>,
    /// Listed once in a term, since only the leader writes revisions.
    stored: Option<BTreeSet<Revision>>,
}

impl Revisions {
    pub fn new(client: &Client) -> Self {
        Self {
            api: Api::all(client.clone()),
            names: Api::all(client.clone()),
            stored: None,
        }
    }

    async fn list(&self) -> Result<BTreeSet<Revision>> {
        let pages = requests::pages(&self.names, ListParams::default().limit(PAGE_SIZE));
        let names = pages.map_ok(|page| {
            page.iter()
                .map(|object| Revision(object.name_any()))
                .collect()
        });
        names.try_concat().await
    }

    /// Stores each source's present revision, so that it outlasts the next edit whoever leads then.
    pub async fn store(&mut self, renderer: &Renderer) -> Result<()> {
        if self.stored.is_none() {
            self.stored = Some(self.list().await?);
        }
        let stored = self.stored.get_or_insert_default();
        let missing: BTreeSet<_> = renderer
            .revisions
            .iter()
            .filter_map(|(source, revision)| (!stored.contains(revision)).then_some(source))
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        let (api, inputs) = (&self.api, renderer.inputs());
        let writes = inputs
            .revisions(|source| missing.contains(source))
            .map(async |spec| {
                let revision = spec.revision();
                let object = SourceRevision::new(&revision.0, spec);
                match api.create(&PostParams::default(), &object).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => Ok(revision),
                    created => created.map(|_| revision).with_context(|| {
                        format!("cannot store a revision of {}", object.spec.source)
                    }),
                }
            });
        let (mut writes, mut result) = (
            stream::iter(writes).buffer_unordered(WRITES_AT_ONCE),
            Ok(()),
        );
        while let Some(written) = writes.next().await {
            match written {
                Ok(revision) => drop(stored.insert(revision)),
                Err(error) => result = Err(error),
            }
        }
        result
    }

    pub async fn prune(&mut self, needed: &BTreeSet<&Revision>) -> Result<()> {
        let Some(stored) = &mut self.stored else {
            return Ok(());
        };
        let surplus = stored.iter().filter(|revision| !needed.contains(revision));
        for revision in surplus.cloned().collect::<Vec<_>>() {
            let params = DeleteParams::default();
            let deleted = self.api.delete_opt(&revision.0, &params).await;
            deleted.context("cannot prune a SourceRevision")?;
            stored.remove(&revision);
        }
        Ok(())
    }
}
