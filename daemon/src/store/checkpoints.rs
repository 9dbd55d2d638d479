//! What an update does to the files in which the kubelet keeps its own state.
//!
//! The kubelet does not start while the state of its CPU and memory managers disagrees with its
//! settings or with the machine. Too much can cause that to list it: reservations, flags, huge pages.
//! On a drained node the state is worth nothing, so a reset always removes it.
//!
//! A new kubelet converts its checkpoints as it starts, and an older kubelet does not start on those.
//! So the undo of an upgrade puts back the old kubelet's own, and a downgrade starts with none.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::config::Bytes;
use serde::{Deserialize, Serialize};

use super::{Kubelet, operations::Direction};
use crate::{disk::Tree, sys::Upgrade};

/// Below the kubelet's `--root-dir`.
const OF_MANAGERS: [&str; 2] = ["cpu_manager_state", "memory_manager_state"];
const OTHERS: [&str; 5] = [
    "actuated_pods_state",
    "allocated_pods_state",
    "device-plugins/kubelet_internal_checkpoint",
    "dra_manager_state",
    "pod_status_manager_state",
];

/// By path. `None` is a file that does not exist.
type Files = BTreeMap<String, Option<Bytes>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Checkpoints {
    /// The kubelet's unit.
    pub unit: String,
    /// The kubelet's `--root-dir` before the update, and for a reset after it. No path here has a link in it.
    #[serde(alias = "rootDir")]
    pub before: String,
    pub after: Option<String>,
    /// For a new kubelet, the files as the old kubelet left them.
    #[serde(rename = "checkpoints", skip_serializing_if = "Option::is_none")]
    pub saved: Option<Files>,
    /// Whether the new kubelet is of an earlier minor version.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_downgrade: bool,
}

impl Checkpoints {
    /// `None` on a node that has no kubelet.
    pub fn reset(
        tree: Tree,
        before: Option<&Kubelet>,
        after: Option<&Kubelet>,
    ) -> Result<Option<Self>> {
        let Some(after) = after else {
            return Ok(None);
        };
        Ok(Some(Self {
            unit: after.unit.clone(),
            before: tree.resolve(&before.unwrap_or(after).root_dir)?,
            after: Some(tree.resolve(&after.root_dir)?),
            ..Self::default()
        }))
    }

    pub fn for_upgrade(tree: Tree, kubelet: &Kubelet, upgrade: Upgrade) -> Result<Self> {
        let (before, mut saved) = (tree.resolve(&kubelet.root_dir)?, Files::new());
        for name in OF_MANAGERS.iter().chain(&OTHERS) {
            let path = tree.resolve(&format!("{before}/{name}"))?;
            saved.insert(path.clone(), tree.read(&path)?.map(Into::into));
        }
        Ok(Self {
            unit: kubelet.unit.clone(),
            before,
            after: None,
            saved: Some(saved),
            is_downgrade: upgrade.is_downgrade(),
        })
    }

    /// The files to write or to remove.
    pub fn files_after(&self, direction: Direction) -> Files {
        let root_dir = direction.pick(&self.before, self.after.as_ref().unwrap_or(&self.before));
        match &self.saved {
            None => OF_MANAGERS
                .map(|name| (format!("{root_dir}/{name}"), None))
                .into(),
            Some(saved) if direction == Direction::Undo => saved.clone(),
            Some(saved) if self.is_downgrade => {
                saved.keys().map(|path| (path.clone(), None)).collect()
            }
            Some(_) => Files::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::store::operations::{
        Direction::{Apply, Undo},
        Operation,
    };

    #[test]
    fn both_operations_of_format_2_open() {
        let files = |stored, direction| match serde_json::from_value(stored).unwrap() {
            Operation::Checkpoints(checkpoints) => json!(checkpoints.files_after(direction)),
            other => panic!("{other:?}"),
        };
        let reset =
            json!({"checkpoints": {"unit": "k.service", "before": "/old", "after": "/new"}});
        let new_kubelet = |is_downgrade| {
            json!({"kubeletUpgrade": {
                "unit": "k.service", "rootDir": "/k", "isDowngrade": is_downgrade, "checkpoints": {"/k/state": "e30="},
            }})
        };
        #[rustfmt::skip]
        let rows = [
            (reset.clone(), Apply, json!({"/new/cpu_manager_state": null, "/new/memory_manager_state": null})),
            (reset, Undo, json!({"/old/cpu_manager_state": null, "/old/memory_manager_state": null})),
            (new_kubelet(false), Apply, json!({})),
            (new_kubelet(true), Apply, json!({"/k/state": null})),
            (new_kubelet(false), Undo, json!({"/k/state": "e30="})),
        ];
        for (stored, direction, expected) in rows {
            assert_eq!(files(stored, direction), expected);
        }
    }
}
