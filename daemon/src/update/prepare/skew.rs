//! Whether a new version of the kubelet fits the cluster.

use anyhow::{Context, Result, ensure};

use crate::{
    machine::{ClusterFacts, Machine},
    platform::kubernetes,
    store::Kubelet,
    sys::{Upgrade, Version},
    update::Purpose,
};

/// A kubelet may be so many minor versions behind the API server, and none ahead.
const MAX_SKEW: u32 = 3;

/// Checks the skew, and returns what the cluster said. A node that goes back
/// after a failed boot asks nobody, and a node with no cluster cannot ask.
pub async fn ask_cluster(
    machine: &impl Machine,
    kubelet: &Kubelet,
    upgrade: Upgrade,
    purpose: Purpose,
    notes: &mut Vec<String>,
) -> Result<Option<ClusterFacts>> {
    if !purpose.is_from_cluster() && !purpose.is_local() {
        return Ok(None);
    }
    let facts = match machine.cluster(kubelet, kubernetes::CONFIG_MAP).await {
        Err(error) if purpose.is_local() => {
            notes.push(format!(
                "the kubelet's version skew was not checked: {error:#}"
            ));
            return Ok(None);
        }
        facts => facts?,
    };
    let server =
        Version::find(&facts.version).context("the API server does not tell its version")?;
    check_skew(upgrade.after, server)?;
    Ok(Some(facts))
}

/// Kubernetes' version skew policy.
fn check_skew(kubelet: Version, server: Version) -> Result<()> {
    ensure!(
        kubelet.series() <= server.series(),
        "the kubelet would be {kubelet}, which is newer than the API server's {server}; upgrade the control plane first"
    );
    ensure!(
        kubelet.major == server.major && kubelet.minor + MAX_SKEW >= server.minor,
        "the kubelet would be {kubelet}, more than {MAX_SKEW} minor versions behind the API server's {server}; give the config a kubelet of {}.{} or later",
        server.major,
        server.minor.saturating_sub(MAX_SKEW)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        Version::find(text).unwrap()
    }

    #[test]
    fn a_kubelet_is_never_ahead_and_at_most_three_versions_behind() {
        let fits = |kubelet| check_skew(version(kubelet), version("1.34.1")).is_ok();
        assert_eq!(
            ["1.30.9", "1.31.0", "1.34.7", "1.35.0", "2.33.0"].map(fits),
            [false, true, true, false, false]
        );
    }
}
