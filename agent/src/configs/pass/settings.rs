//! Writing the status of KubeletConfigs and ContainerRuntimeConfigs.

use jiff::Timestamp;
use kube::core::object::HasStatus;
use refit_proto::api::SettingsStatus;

use super::Pass;
use crate::{
    cache::{Cache, Store},
    configs::{
        outputs::Outputs,
        status,
        writes::{self, Kind},
    },
};

impl Pass<'_> {
    pub(super) async fn report<K>(&mut self, cache: &Cache<K>, store: &Store<K>, outputs: &Outputs)
    where
        K: Kind + HasStatus<Status = SettingsStatus>,
    {
        for verdict in outputs
            .verdicts
            .iter()
            .filter(|verdict| verdict.object.kind == K::kind(&()))
        {
            let Some(object) = store.objects.get(&verdict.object.name) else {
                continue;
            };
            let status = status::of_settings(
                object.meta().generation,
                object.status(),
                verdict,
                Timestamp::now(),
            );
            if object.status() == Some(&status) {
                continue;
            }
            match writes::patch_status(&self.context.client, cache, object, status).await {
                Ok(_) if verdict.accepted() => {}
                Ok(_) => self.context.events.warning(
                    object.object_ref(&()),
                    "Refused",
                    verdict.message(),
                ),
                Err(error) => self.errors.push(error),
            }
        }
    }
}
