//! How many addresses the node can give to pods. Only the CNI plugin `host-local` says so in its config.

use std::{fs, net::IpAddr};

use ipnet::IpNet;
use serde::Deserialize;

const CONFIG_DIRECTORY: &str = "/etc/cni/net.d";

/// A list of plugins, or a single one.
#[derive(Deserialize)]
struct Network {
    #[serde(default)]
    plugins: Vec<Network>,
    ipam: Option<Ipam>,
}

#[derive(Deserialize)]
struct Ipam {
    #[serde(rename = "type", default)]
    plugin: String,
    /// A pod gets one address from each list.
    #[serde(default)]
    ranges: Vec<Vec<Range>>,
    #[serde(flatten)]
    single: Range,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Range {
    subnet: Option<String>,
    range_start: Option<IpAddr>,
    range_end: Option<IpAddr>,
    gateway: Option<IpAddr>,
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl Range {
    fn size(&self) -> Option<u64> {
        let subnet: IpNet = self.subnet.as_ref()?.parse().ok()?;
        let lowest = number(subnet.network()).checked_add(1)?;
        let highest = number(subnet.broadcast()).checked_sub(subnet.addr().is_ipv4().into())?;
        let first = self.range_start.map_or(lowest, number);
        let last = self.range_end.map_or(highest, number);
        let has_gateway = (first..=last).contains(&self.gateway.map_or(lowest, number));
        let size = last.saturating_add(1).saturating_sub(first) - u128::from(has_gateway);
        Some(size.try_into().unwrap_or(u64::MAX))
    }
}

fn in_config(text: &[u8]) -> Option<u64> {
    let network: Network = serde_json::from_slice(text).ok()?;
    let of_plugins = || {
        network
            .plugins
            .iter()
            .find_map(|plugin| plugin.ipam.as_ref())
    };
    let ipam = network.ipam.as_ref().or_else(of_plugins);
    let ipam = ipam.filter(|ipam| ipam.plugin == "host-local")?;
    let sum = |ranges: &Vec<Range>| {
        ranges
            .iter()
            .try_fold(0, |sum: u64, range| Some(sum.saturating_add(range.size()?)))
    };
    ipam.ranges
        .iter()
        .filter_map(sum)
        .chain(ipam.single.size())
        .min()
}

/// The runtime uses the config whose name sorts first.
pub fn for_pods() -> Option<u64> {
    let paths = fs::read_dir(CONFIG_DIRECTORY)
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    let configs = paths.filter(|path| {
        path.extension().is_some_and(|ending| {
            ["conf", "conflist", "json"]
                .iter()
                .any(|known| ending == *known)
        })
    });
    in_config(&fs::read(configs.min()?).ok()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_an_address_from_each_list_of_ranges() {
        let narrow =
            json!({"subnet": "10.0.0.0/24", "rangeStart": "10.0.0.10", "rangeEnd": "10.0.0.12"});
        for (mut ipam, expected) in [
            (json!({"subnet": "10.0.0.0/24"}), Some(253)),
            (
                json!({"ranges": [[{"subnet": "10.0.0.0/30"}, narrow]]}),
                Some(4),
            ),
            (
                json!({"ranges": [[{"subnet": "fd00::/48"}], [narrow]]}),
                Some(3),
            ),
            (json!({"subnet": "usePodCidr"}), None),
        ] {
            ipam["type"] = "host-local".into();
            let list = json!({"plugins": [{"type": "bridge", "ipam": ipam}, {"type": "portmap"}]});
            assert_eq!(in_config(list.to_string().as_bytes()), expected, "{ipam}");
        }
        assert_eq!(in_config(br#"{"ipam": {"type": "calico-ipam"}}"#), None);
    }
}
