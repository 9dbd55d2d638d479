//! `refit render`: a pool's rendered MachineConfig, with no cluster.

use anyhow::Result;

use crate::{
    input::{self, Files, ObjectFormat},
    output,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The pool to render [default: worker, unless the files are all for one other pool]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// How to print the config
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: ObjectFormat,
}

pub fn run(args: &Args) -> Result<()> {
    let rendered = match args.files.load().render(args.pool.as_deref()) {
        Ok(offline) => offline.rendered,
        Err(problems) => {
            input::show(&problems.0);
            return input::refuse_errors(&problems.0);
        }
    };
    input::show(&rendered.warnings);
    match args.output {
        ObjectFormat::Yaml => output::print(&serde_saphyr::to_string(&rendered.machine_config)?),
        ObjectFormat::Json => output::print_json(&rendered.machine_config),
    }
}
