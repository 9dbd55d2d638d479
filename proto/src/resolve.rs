//! From a pool's config to one node's: templates expanded, and Secrets' values in place.

use crate::{
    api::MachineConfig,
    block,
    config::{Bytes, Entry, NodeConfig, Source},
    plain, render,
    secret::SecretRef,
    template::{self, NodeValues, Templates},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Template(#[from] template::Error),
    /// Rendering would have refused the result, had it been written as text.
    #[error("with this node's values: {0}")]
    Invalid(String),
}

impl NodeConfig {
    /// Replaces each template with its output on the node.
    pub fn expand_templates(&mut self, node: NodeValues) -> Result<(), Error> {
        let mut outputs = Templates::of(self)?.expand(node)?.into_iter();
        let mut expanded = self.resolve_files(|source| match source {
            Source::Template(_) => outputs.next().map(|text| text.into_bytes().into()),
            Source::Secret(_) | Source::Download(_) => None,
        });
        for (path, blocks) in &mut self.blocks {
            for (name, block) in blocks.iter_mut().filter(|(_, block)| block.is_template) {
                (block.text, block.is_template) = (outputs.next().map(block::whole_lines), false);
                let file = expanded.blocks.entry(path.clone()).or_default();
                file.insert(name.clone(), block.clone());
            }
        }
        for (name, unit) in self.units.iter_mut().filter(|(_, unit)| unit.is_template) {
            (unit.contents, unit.is_template) = (outputs.next(), false);
            if unit
                .contents
                .as_deref()
                .is_none_or(|text| text.trim().is_empty())
            {
                let problem = "the template's output is empty, which would mask the unit";
                return Err(Error::Invalid(format!(
                    "{name}: {problem}; put a Condition in it instead"
                )));
            }
            expanded.units.insert(name.clone(), unit.clone());
        }
        check(&expanded)
    }

    /// Replaces each reference that `value` knows with the bytes that it stands for.
    pub fn insert_secrets(
        &mut self,
        value: impl Fn(&SecretRef) -> Option<Bytes>,
    ) -> Result<(), Error> {
        let inserted = self.resolve_files(|source| match source {
            Source::Secret(secret) => value(secret),
            Source::Template(_) | Source::Download(_) => None,
        });
        // A message about a file's syntax can quote a word of it.
        inserted.paths.into_iter().try_for_each(|(path, entry)| {
            let problem = format!("the Secret's value is not valid for {path}; to see why, give it to `refit validate` as text");
            let paths = [(path, entry)].into();
            check(&Self { paths, ..Self::default() }).map_err(|_| Error::Invalid(problem))
        })
    }

    /// Drops all that needs a node's values, a Secret or the network, and says whether there was any.
    pub fn drop_unresolved(&mut self) -> bool {
        let had_any = template::any_in(self)
            || self.secrets().next().is_some()
            || self.downloads().next().is_some()
            || self.has_packages();
        (self.packages, self.extensions, self.realtime_kernel) = Default::default();
        self.paths
            .retain(|_, entry| !matches!(entry, Entry::Unresolved { .. }));
        self.on_change
            .retain(|path, _| self.paths.contains_key(path));
        self.blocks.retain(|_, blocks| {
            blocks.retain(|_, block| !block.is_template);
            !blocks.is_empty()
        });
        self.units.retain(|_, unit| !unit.is_template);
        had_any
    }

    /// Returns the files that it has resolved.
    fn resolve_files(&mut self, mut contents: impl FnMut(&Source) -> Option<Bytes>) -> Self {
        let mut resolved = Self::default();
        for (path, entry) in &mut self.paths {
            if let Entry::Unresolved {
                source,
                mode,
                owner,
            } = entry
                && let Some(contents) = contents(source)
            {
                let (mode, owner) = (*mode, owner.clone());
                *entry = Entry::File {
                    contents,
                    mode,
                    owner,
                };
                resolved.paths.insert(path.clone(), entry.clone());
            }
        }
        resolved
    }
}

fn check(config: &NodeConfig) -> Result<(), Error> {
    let Err(problems) = render::decode(&MachineConfig::new("resolved", plain::encode(config)))
    else {
        return Ok(());
    };
    let each = problems
        .errors()
        .map(|problem| format!("{}; {}", problem.message, problem.remedy));
    Err(Error::Invalid(crate::text::some_of(each, 2)))
}
