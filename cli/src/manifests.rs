//! `refit manifests`: what `install` applies, for kubectl or Git.

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    deploy::{self, Object},
    output,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The image of agent and daemon
    #[arg(long, value_name = "REF", default_value = deploy::DEFAULT_IMAGE, value_parser = deploy::image_reference)]
    image: String,
    /// Leave out everything that runs a pod, to run agent and daemon as host services
    #[arg(long, conflicts_with = "image")]
    no_workloads: bool,
    /// Print the ControllerConfig and the default pools in place of the Job that
    /// creates them, for tools that apply CRDs first. kubectl then needs two passes
    #[arg(long)]
    inline_defaults: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut text = String::new();
    for object in objects(args)? {
        text += "---\n";
        text += &serde_saphyr::to_string(&object)?;
    }
    output::print(&text)?;
    if args.no_workloads && !args.inline_defaults {
        output::note("After applying these, run `refit install --defaults-only`.");
    }
    Ok(())
}

/// What the command prints with no flags, and what `--inline-defaults` adds.
pub fn built_in() -> Result<[Vec<Value>; 2]> {
    let args = Args {
        image: deploy::DEFAULT_IMAGE.to_owned(),
        no_workloads: false,
        inline_defaults: false,
    };
    Ok([objects(&args)?, deploy::defaults()?]
        .map(|all| all.iter().map(|object| json!(object)).collect()))
}

fn objects(args: &Args) -> Result<Vec<Object>> {
    let mut objects = [
        deploy::namespace_and_crds()?,
        deploy::admission_policy()?,
        deploy::access()?,
    ]
    .concat();
    if args.inline_defaults {
        objects.extend(deploy::defaults()?);
    } else if !args.no_workloads {
        objects.extend(
            deploy::setup(&args.image)?
                .into_iter()
                .map(name_job_by_spec),
        );
    }
    if !args.no_workloads {
        objects.extend(deploy::agent(&args.image)?);
        objects.extend(deploy::daemon(&args.image)?);
    }
    Ok(objects)
}

/// A Job's template cannot be changed, so an upgrade needs a Job of another name.
fn name_job_by_spec(mut object: Object) -> Object {
    if object.kind() == "Job" {
        let digest = Sha256::digest(object.data().to_string());
        object.rename(format!("{}-{digest:.8x}", object.name()));
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(image: &str, no_workloads: bool, inline_defaults: bool) -> Vec<Object> {
        let image = image.to_owned();
        objects(&Args {
            image,
            no_workloads,
            inline_defaults,
        })
        .unwrap()
    }

    #[test]
    fn the_flags_choose_the_objects() {
        let optional = ["Job", "ControllerConfig", "Deployment", "DaemonSet"];
        for (no_workloads, inline_defaults, expected) in [
            (false, false, &["Job", "Deployment", "DaemonSet"][..]),
            (
                false,
                true,
                &["ControllerConfig", "Deployment", "DaemonSet"],
            ),
            (true, true, &["ControllerConfig"]),
            (true, false, &[]),
        ] {
            let objects = printed("a", no_workloads, inline_defaults);
            let kinds = objects.iter().map(Object::kind);
            let kinds: Vec<_> = kinds.filter(|kind| optional.contains(kind)).collect();
            assert_eq!(kinds, expected);
        }
    }

    #[test]
    fn another_image_gets_another_job() {
        let job = |image| {
            let objects = printed(image, false, false);
            objects.iter().find(|o| o.kind() == "Job").unwrap().name()
        };
        assert_eq!(job("a:1"), job("a:1"));
        assert_ne!(job("a:1"), job("a:2"));
        assert_eq!(job("a:1").len(), "refit-setup-".len() + 8);
    }
}
