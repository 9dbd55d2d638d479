//! Which pool a node belongs to.

use std::collections::BTreeMap;

use crate::api::{
    MachineConfigPool,
    names::{MASTER, WORKER},
    selects,
};

/// A node's pool, and the pools that select it but do not get it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub pool: Option<String>,
    /// `worker` is not among them when it merely gives way to another pool.
    pub excluded_from: Vec<(String, Exclusion)>,
}

/// Why a pool does not get a node that it selects.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Exclusion {
    #[display("is a control-plane node and stays in master")]
    StaysInMaster,
    /// These custom pools all select it.
    #[display("is selected by {}, and so is in no pool", _0.join(" and "))]
    Ambiguous(Vec<String>),
    #[display("runs Windows")]
    Windows,
}

/// Places a node by its labels: `master` beats one custom pool, which beats
/// `worker`; two custom pools leave it in none. A pool that is being deleted
/// has no members, however long a finalizer holds it.
pub fn membership<'a>(
    pools: impl IntoIterator<Item = &'a MachineConfigPool>,
    labels: &BTreeMap<String, String>,
) -> Membership {
    let selecting: Vec<_> = pools
        .into_iter()
        .filter(|pool| pool.metadata.deletion_timestamp.is_none())
        .filter(|pool| selects(pool.spec.node_selector.as_ref(), labels))
        .map(MachineConfigPool::name)
        .collect();
    let mut custom = selecting.clone();
    custom.retain(|name| ![MASTER, WORKER].contains(name));
    let place = |pool: Option<&str>, others: &[&str], why: Exclusion| Membership {
        pool: pool.map(str::to_owned),
        excluded_from: others.iter().map(|&p| (p.into(), why.clone())).collect(),
    };
    if labels
        .get("kubernetes.io/os")
        .is_some_and(|os| os == "windows")
    {
        place(None, &selecting, Exclusion::Windows)
    } else if custom.len() > 1 {
        let pools = custom.iter().map(|&name| name.to_owned()).collect();
        place(None, &selecting, Exclusion::Ambiguous(pools))
    } else if selecting.contains(&MASTER) {
        place(Some(MASTER), &custom, Exclusion::StaysInMaster)
    } else {
        Membership {
            pool: custom.first().or(selecting.first()).map(|&p| p.into()),
            excluded_from: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::render::{conventional_pool, default_pools};

    #[test]
    fn a_pool_lets_go_of_its_members_as_soon_as_it_is_deleted() {
        let labels = [("node-role.kubernetes.io/gpu".to_owned(), String::new())].into();
        let (defaults, mut gpu) = (default_pools(), conventional_pool("gpu"));
        let pool_with =
            |gpu: &MachineConfigPool| membership(defaults.iter().chain([gpu]), &labels).pool;
        assert_eq!(pool_with(&gpu).unwrap(), "gpu");
        gpu.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
        assert_eq!(pool_with(&gpu).unwrap(), WORKER);
    }
}
