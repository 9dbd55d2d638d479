//! What a new node is given: which rendered config, and as which Ignition.

use std::{collections::BTreeSet, mem};

use anyhow::Result;
use refit_proto::{
    api::{Condition, MachineConfig, MachineConfigPool, pool_condition},
    config::{Account, Entry, NodeConfig},
    ignition, paths, render,
};
use serde_json::{Value, json};

const MEDIA_TYPE: &str = "application/vnd.coreos.ignition+json";
/// For a client that names no version. Every Ignition since 2020 reads it.
const DEFAULT_MINOR: u32 = 2;
const NEWEST_MINOR: u32 = 5;
const FIRST_MINOR_WITH_KERNEL_ARGUMENTS: u32 = 3;

/// A new node has no old config to roll back to. So it gets the target only
/// once another node runs it and none has failed, or if there is nothing else.
pub fn proven_config(pool: &MachineConfigPool) -> Option<&str> {
    let target = pool.target()?;
    let Some(status) = &pool.status else {
        return Some(target);
    };
    let failure = status
        .failed_target
        .as_ref()
        .filter(|failed| failed.name == target);
    let is_doubted = Condition::holding(&status.conditions, pool_condition::CHECKS_FAILING);
    let untried = status.rollout.target != target || status.updated_machine_count == 0;
    match refit_proto::hold::last_good(pool, &status.configuration.name) {
        // A target can fail after it has reached the whole pool.
        Some(completed) if completed == target && failure.is_some_and(|failure| failure.halted) => {
            None
        }
        Some(completed) if failure.is_some() || is_doubted.is_some() || untried => Some(completed),
        _ => failure.is_none().then_some(target),
    }
}

/// The minor version of Ignition 3 to answer in; `None` if the client reads only other majors.
pub fn negotiate(accept: &str) -> Option<u32> {
    let offers: Vec<_> = accept.split(',').filter_map(offer).collect();
    if offers.is_empty() {
        return Some(DEFAULT_MINOR);
    }
    let usable = offers
        .into_iter()
        .filter(|offer| offer.major == 3 && offer.quality > 0.0);
    let best = usable.max_by(|a, b| a.quality.total_cmp(&b.quality).then(a.minor.cmp(&b.minor)));
    best.map(|offer| offer.minor.min(NEWEST_MINOR))
}

struct Offer {
    major: u32,
    minor: u32,
    quality: f32,
}

fn offer(text: &str) -> Option<Offer> {
    let mut parts = text.split(';').map(str::trim);
    parts
        .next()
        .filter(|kind| kind.eq_ignore_ascii_case(MEDIA_TYPE))?;
    let parameter = |name| parts.clone().find_map(|part| part.strip_prefix(name));
    let mut version = parameter("version=")?.trim_matches('"').split('.');
    Some(Offer {
        major: version.next()?.parse().ok()?,
        minor: version.next()?.parse().ok()?,
        quality: parameter("q=").map_or(Some(1.0), |q| q.parse().ok())?,
    })
}

/// Ignition gets no template, secret or account. It would fail on a path whose owner is yet to be created.
fn leave_to_daemon(config: &mut NodeConfig) {
    config.drop_unresolved();
    let (users, groups) = (
        mem::take(&mut config.accounts),
        mem::take(&mut config.groups),
    );
    let is_new = |account: &Account| matches!(account, Account::Name(name) if users.contains_key(name) || groups.contains_key(name));
    config.paths.retain(|_, entry| match entry {
        Entry::File { owner, .. } | Entry::Directory { owner, .. } | Entry::Link { owner, .. } => {
            !is_new(&owner.user) && !is_new(&owner.group)
        }
        Entry::Attributes(attributes) => {
            !attributes.user.iter().chain(&attributes.group).any(is_new)
        }
        Entry::Absent | Entry::Unresolved { .. } => true,
    });
}

/// The config, and a copy of it at [`paths::FIRST_CONFIG`] for the daemon to adopt.
pub fn ignition(rendered: MachineConfig, minor: u32) -> Result<Value> {
    let mut config = render::decode(&rendered)?;
    let copy = MachineConfig::new(&rendered.metadata.name.unwrap_or_default(), rendered.spec);
    let copy = Entry::File {
        contents: serde_json::to_vec(&copy)?.into(),
        mode: 0o600,
        owner: Default::default(),
    };
    config.paths.insert(paths::FIRST_CONFIG.parse()?, copy);
    // Ignition would put keys where the daemon cannot later take them from.
    config.users.clear();
    leave_to_daemon(&mut config);
    let mut served = ignition::encode(&config);
    served["ignition"]["version"] = format!("3.{minor}.0").into();
    // Ignition refuses a repeated argument. The daemon then adds them all, with a reboot.
    let arguments = &config.kernel_arguments;
    let distinct = arguments.iter().collect::<BTreeSet<_>>().len() == arguments.len();
    if minor >= FIRST_MINOR_WITH_KERNEL_ARGUMENTS && distinct && !arguments.is_empty() {
        served["kernelArguments"] = json!({ "shouldExist": arguments });
    }
    Ok(served)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clients_favourite_version_of_ignition_3_wins() {
        for (accept, minor) in [
            ("", Some(2)),
            ("*/*", Some(2)),
            ("IGN;version=3.4.0, */*;q=0.1", Some(4)),
            ("IGN; version=3.9.0", Some(5)),
            ("IGN;version=3.4.0;q=0.5, IGN;version=3.1.0", Some(1)),
            ("IGN;version=2.2.0, IGN;version=3.0.0;q=0.1", Some(0)),
            ("IGN;version=2.2.0", None),
        ] {
            assert_eq!(
                negotiate(&accept.replace("IGN", MEDIA_TYPE)),
                minor,
                "{accept}"
            );
        }
    }

    #[test]
    fn a_new_node_is_never_the_first_to_try_a_change() {
        for (completed, counted, updated, failed, served) in [
            ("old", "new", 1, false, Some("new")),
            ("old", "new", 0, false, Some("old")),
            ("old", "old", 3, false, Some("old")),
            ("old", "new", 1, true, Some("old")),
            ("new", "new", 2, true, None),
            ("", "new", 0, false, Some("new")),
            ("", "new", 0, true, None),
        ] {
            let failure = json!({ "name": "new", "halted": true, "nodes": [] });
            let pool = serde_json::from_value(json!({
                "metadata": {},
                "spec": { "configuration": { "name": "new" } },
                "status": {
                    "configuration": { "name": completed },
                    "rollout": { "target": counted },
                    "updatedMachineCount": updated,
                    "failedTarget": failed.then_some(failure),
                },
            }));
            assert_eq!(
                proven_config(&pool.unwrap()),
                served,
                "{completed} {updated} {failed}"
            );
        }
    }
}
