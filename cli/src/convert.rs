//! `refit convert`: Butane files as MachineConfigs, for kubectl or Git.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    input::{self, Files, ObjectFormat},
    output,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// How to print the configs
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: ObjectFormat,
}

pub fn run(args: &Args) -> Result<()> {
    let manifests = args.files.load();
    let problems = manifests.check_converted();
    input::show(&problems);
    input::refuse_errors(&problems)?;
    let converted = &manifests.converted;
    ensure!(
        !converted.is_empty(),
        "there is no Butane file to convert; one starts with `variant: openshift`"
    );
    match (args.output, &converted[..]) {
        (ObjectFormat::Json, [only]) => output::print_json(only),
        (ObjectFormat::Json, items) => {
            output::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": items}))
        }
        (ObjectFormat::Yaml, items) => {
            let documents = items.iter().map(serde_saphyr::to_string);
            let documents = documents.collect::<Result<Vec<_>, _>>()?;
            output::print(&documents.join("---\n"))
        }
    }
}
