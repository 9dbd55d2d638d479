//! A ContainerRuntimeConfig, as drop-ins of CRI-O's config.

use serde_json::{Map, Value, json};

use crate::{
    api::{ContainerRuntimeSettings, Size},
    field::Report,
    paths::CRIO_DROP_IN_PREFIX,
    quantity::quantity,
};

pub const FIELD: &str = "spec.containerRuntimeConfig";

/// CRI-O reads a container's output in buffers of this size.
const LOG_BUFFER: i64 = 8192;

/// For each field that is set, the text of its drop-in.
pub fn read(settings: &ContainerRuntimeSettings, report: &Report) -> Map<String, Value> {
    let path = |key| format!("{FIELD}.{key}");
    let choice = |key, text: &Option<String>, choices: &[&str]| {
        let value = json!(text.as_ref().filter(|text| !text.is_empty()));
        let chosen = report.field(&path(key), Some(&value)).choice(choices);
        chosen.map(|chosen| format!("\"{chosen}\""))
    };
    let bytes = |key, size: &Option<Size>| match size.as_ref()? {
        Size::Int(bytes) => Some(*bytes),
        Size::String(text) => {
            let bytes = quantity(text);
            if bytes.is_none() {
                let message = format!("{text:?} is not a quantity");
                report.error(&path(key), message, "write it like 50Mi or 10G");
            }
            bytes.map(|bytes| bytes.ceil() as i64)
        }
    };
    let levels = ["fatal", "panic", "error", "warn", "info", "debug", "trace"];
    let log_level = choice("logLevel", &settings.log_level, &levels);
    let runtime = choice(
        "defaultRuntime",
        &settings.default_runtime,
        &["crun", "runc"],
    );
    // Generators write a size that is unset as 0.
    let log_size = bytes("logSizeMax", &settings.log_size_max).filter(|size| *size != 0);
    let overlay = bytes("overlaySize", &settings.overlay_size).filter(|size| *size != 0);

    if settings
        .pids_limit
        .is_some_and(|pids| pids != 0 && pids < 20)
    {
        let remedy = "use 20 or more, or 0 for none";
        report.error(&path("pidsLimit"), "the limit is too low", remedy);
    }
    if log_size.is_some_and(|size| (1..=LOG_BUFFER).contains(&size)) {
        let remedy = "use more than 8192 bytes, or -1 for no limit";
        report.error(&path("logSizeMax"), "the size is too small", remedy);
    }
    if overlay.is_some_and(|size| size < 0) {
        let remedy = "use a size such as 10G";
        report.error(&path("overlaySize"), "the size is negative", remedy);
    }

    let set = |key, value: Option<String>| value.map(|v| format!("[crio.runtime]\n{key} = {v}\n"));
    let count = |number: Option<i64>| number.map(|number| number.to_string());
    let storage = |size| format!("[crio]\nstorage_option = [\"overlay.size={size}\"]\n");
    let drop_ins = [
        ("pidsLimit", set("pids_limit", count(settings.pids_limit))),
        ("logLevel", set("log_level", log_level)),
        ("logSizeMax", set("log_size_max", count(log_size))),
        ("defaultRuntime", set("default_runtime", runtime)),
        ("overlaySize", overlay.map(storage)),
    ];
    let present = |(key, text): (&str, Option<String>)| Some((key.to_owned(), text?.into()));
    drop_ins.into_iter().filter_map(present).collect()
}

/// The path and the contents of each drop-in.
pub fn files(merged: &Map<String, Value>) -> impl Iterator<Item = (String, Vec<u8>)> {
    merged.iter().filter_map(|(key, text)| {
        Some((format!("{CRIO_DROP_IN_PREFIX}{key}"), text.as_str()?.into()))
    })
}
