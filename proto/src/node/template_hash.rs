//! A config with templates means something else on each node. Wherever the protocol's
//! types name a config, a config with templates is `NAME@HASH`, with a hash of the templates' output.
//! So two equal names always mean the same files. On the Node, the hash has an annotation of its own.

const SEPARATOR: char = '@';

/// Stands for the hash on a node that has only what Ignition could write at its first boot.
pub const FIRST_BOOT_HASH: &str = "first-boot";

pub fn with_template_hash(config: &str, hash: Option<&str>) -> String {
    hash.map_or_else(
        || config.to_owned(),
        |hash| format!("{config}{SEPARATOR}{hash}"),
    )
}

/// The name of the rendered MachineConfig.
pub fn config_name(config: &str) -> &str {
    config
        .split_once(SEPARATOR)
        .map_or(config, |(name, _)| name)
}

pub fn template_hash(config: &str) -> Option<&str> {
    config.split_once(SEPARATOR).map(|(_, hash)| hash)
}
