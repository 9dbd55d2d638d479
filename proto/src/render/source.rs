//! One MachineConfig as a source: whether it is one, and what it asks for.

use std::collections::HashMap;

use kube::ResourceExt;
use serde_json::json;

use super::merge::Merge;
use crate::{
    api::{
        MachineConfig, MachineConfigSpec,
        names::{GENERATED_BY_ANNOTATION, ROLE_LABEL},
    },
    config::EXTENSIONS,
    field::Report,
    ignition::{self, Budget, Fragment},
    plain,
    problem::{ObjectRef, Problem},
};

/// The pool that the config was rendered for, by Refit or by upstream.
pub fn rendered_for(config: &MachineConfig) -> Option<&str> {
    let name = config.metadata.name.as_deref()?.strip_prefix("rendered-")?;
    let (pool, hash) = name.rsplit_once('-')?;
    let is_hash = hash.len() == 32 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_hash && !config.labels().contains_key(ROLE_LABEL)).then_some(pool)
}

/// Whether a person wrote the config. What Refit or upstream generated is never
/// input, but a copy of upstream's under a name of one's own is.
pub fn is_source(config: &MachineConfig) -> bool {
    let name = config.name_any();
    let role = config.labels().get(ROLE_LABEL).map_or("", String::as_str);
    let upstreams_name = name.contains("-generated-")
        || name == format!("00-{role}")
        || name == format!("01-{role}-kubelet")
        || name == format!("01-{role}-container-runtime");
    let upstreams = upstreams_name && config.annotations().contains_key(GENERATED_BY_ANNOTATION);
    !config.is_generated()
        && !upstreams
        && rendered_for(config).is_none()
        && config.metadata.deletion_timestamp.is_none()
}

/// The warning for a source that no pool selects.
pub fn unselected(config: &MachineConfig) -> Problem {
    let remedy = format!("give it a label that a pool selects, such as {ROLE_LABEL}: worker");
    Problem::warning("no pool selects this config, so it reaches no node", remedy)
        .at(&ObjectRef::of(config), "metadata.labels")
}

/// All that one MachineConfig asks for.
#[derive(Clone)]
struct Decoded {
    object: ObjectRef,
    fragment: Fragment,
    kernel_arguments: Vec<String>,
    extensions: Vec<String>,
    realtime_kernel: bool,
    problems: Vec<Problem>,
}

/// Lets pools that share a source decode it once. It knows sources by name, so
/// it serves one set of [`Inputs`](super::Inputs).
#[derive(Default)]
pub struct DecodeCache {
    /// Each with the size of its contents.
    sources: HashMap<String, (Decoded, usize)>,
    /// The cache holds no more content than one pool's sources may.
    capacity: Budget,
}

impl DecodeCache {
    /// Like [`add`], but decodes the config only if it is not cached.
    pub(super) fn add(&mut self, config: &MachineConfig, merge: &mut Merge, budget: &mut Budget) {
        let name = config.name_any();
        if let Some((decoded, bytes)) = self.sources.get(&name)
            && budget.try_spend(*bytes)
        {
            return decoded.clone().add_to(merge);
        }
        let before = budget.left();
        let decoded = Decoded::of(&config.spec, Report::new(ObjectRef::of(config)), budget);
        let bytes = before
            .zip(budget.left())
            .map(|(before, after)| before - after);
        if let Some(bytes) = bytes.filter(|bytes| self.capacity.try_spend(*bytes)) {
            self.sources.insert(name, (decoded.clone(), bytes));
        }
        decoded.add_to(merge);
    }
}

/// Decodes the config and lays it over the others.
pub fn add(config: &MachineConfig, merge: &mut Merge, budget: &mut Budget) {
    let report = Report::new(ObjectRef::of(config));
    add_spec(&config.spec, report, merge, budget);
}

pub fn add_spec(spec: &MachineConfigSpec, report: Report, merge: &mut Merge, budget: &mut Budget) {
    Decoded::of(spec, report, budget).add_to(merge);
}

impl Decoded {
    fn of(spec: &MachineConfigSpec, report: Report, budget: &mut Budget) -> Self {
        refuse_unsupported(spec, &report);
        let mut fragment =
            ignition::read(&report.field("spec.config", spec.config.as_ref()), budget);
        plain::read(
            &report.field("spec.files", Some(&json!(spec.files))),
            &report.field("spec.units", Some(&json!(spec.units))),
            &mut fragment,
            budget,
        );
        fragment.packages =
            plain::packages::read(&report.field("spec.packages", Some(&json!(spec.packages))));
        check_extensions(spec, &report);
        let realtime_kernel = is_realtime(spec, &report);
        let mut kernel_arguments = Vec::new();
        for (index, text) in spec.kernel_arguments.iter().enumerate() {
            match split_arguments(text) {
                Ok(arguments) => kernel_arguments.extend(arguments),
                Err((message, remedy)) => {
                    report.error(&format!("spec.kernelArguments[{index}]"), message, remedy);
                }
            }
        }
        if !report.field("", spec.selector.as_ref()).is_empty() {
            report.ignored(
                "spec.selector",
                "this has no effect: the config goes to every node of its pools",
                "to reach some nodes only, give them a pool of their own",
            );
        }
        Self {
            object: report.object().clone(),
            fragment,
            kernel_arguments,
            extensions: spec.extensions.clone(),
            realtime_kernel,
            problems: report.finish(),
        }
    }

    fn add_to(self, merge: &mut Merge) {
        merge.add(self.object, self.fragment);
        merge.kernel_arguments.extend(self.kernel_arguments);
        merge.extensions.extend(self.extensions);
        // As upstream, `kernelType: default` does not take back another config's `realtime`.
        merge.realtime_kernel |= self.realtime_kernel;
        merge.problems.extend(self.problems);
    }
}

fn check_extensions(spec: &MachineConfigSpec, report: &Report) {
    let known = EXTENSIONS.map(|(name, _)| name);
    for (index, name) in spec.extensions.iter().enumerate() {
        if !known.contains(&&**name) {
            report.error(
                &format!("spec.extensions[{index}]"),
                format!("no package of Debian or Ubuntu matches the extension {name}"),
                format!(
                    "name the packages in spec.packages, or use {}",
                    known.join(", ")
                ),
            );
        }
    }
}

fn is_realtime(spec: &MachineConfigSpec, report: &Report) -> bool {
    let kernel = json!(spec.kernel_type);
    let kernel = report.field("spec.kernelType", Some(&kernel));
    if kernel.text() == Some("64k-pages") {
        kernel.error(
            "the distributions have no common package for this kernel",
            "name its package in spec.packages",
        );
        return false;
    }
    kernel.choice(&["", "default", "realtime"]) == Some("realtime")
}

fn refuse_unsupported(spec: &MachineConfigSpec, report: &Report) {
    let set = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
    for (asked, key, action) in [
        (
            set(&spec.os_image_url),
            "osImageURL",
            "replace the operating system",
        ),
        (
            set(&spec.base_os_extensions_container_image),
            "baseOSExtensionsContainerImage",
            "take packages from an image",
        ),
        (
            spec.fips == Some(true),
            "fips",
            "switch a running node to FIPS mode",
        ),
    ] {
        if asked {
            report.error(
                &format!("spec.{key}"),
                format!("{key} is not supported: Refit cannot {action}"),
                "do that in the node's image or with its package manager, and remove the field",
            );
        }
    }
}

/// Splits on whitespace outside double quotes, as the kernel does. The quotes stay.
fn split_arguments(text: &str) -> Result<Vec<String>, (&'static str, &'static str)> {
    let mut quoted = false;
    let words = text.split(|c: char| {
        quoted ^= c == '"';
        c.is_ascii_whitespace() && !quoted
    });
    let words: Vec<_> = words.filter(|w| !w.is_empty()).map(str::to_owned).collect();
    if quoted {
        Err(("a double quote is not closed", "close it"))
    } else if words.iter().any(|word| word.contains(char::is_control)) {
        Err(("an argument has a control character", "remove it"))
    } else if words.iter().any(|word| word == "--") {
        Err(("`--` would hand all that follows to init", "remove it"))
    } else {
        Ok(words)
    }
}
