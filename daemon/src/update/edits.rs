//! The difference between what a config wants and what the disk has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use refit_proto::{config::Bytes, plan::Subject};

use crate::{
    layout::View,
    store::{Edit, Held, HeldPart, Part, PartEdit, Record},
};

#[derive(Default)]
pub struct Edits {
    /// What Refit holds afterwards.
    pub record: Record,
    pub paths: Vec<Edit>,
    pub parts: Vec<PartEdit>,
    /// What in the config the edits are for.
    pub touched: Vec<Subject>,
}

impl Edits {
    /// What has drifted, and is wanted as it was before, is edited only to `repair` it.
    pub fn find(
        view: &mut View,
        parts: Vec<(Part, Bytes)>,
        old: &Record,
        repair: bool,
    ) -> Result<Self> {
        let mut edits = Self::default();
        edits.find_paths(view, &old.paths, repair)?;
        edits.find_parts(view, parts, &old.parts, repair)?;
        Ok(edits)
    }

    fn find_paths(
        &mut self,
        view: &mut View,
        old: &BTreeMap<String, Held>,
        repair: bool,
    ) -> Result<()> {
        let paths: BTreeSet<_> = old.keys().chain(view.wants.keys()).collect();
        for path in paths {
            let (held, want) = (old.get(path), view.wants.get(path));
            let subject = want.and_then(|want| want.subject.as_ref());
            if let (Some(held), Some(want)) = (held, want)
                && held.wanted == want.item
                && !(repair && subject.is_some())
            {
                let subject = subject.cloned();
                self.record.paths.insert(
                    path.clone(),
                    Held {
                        subject,
                        ..held.clone()
                    },
                );
                continue;
            }
            let (live, bytes) = view.store.tree.look(path)?;
            if let Some(bytes) = bytes {
                view.objects.add(bytes);
            }
            let original = held.map_or(&live, |held| &held.original).clone();
            let after = want.map_or(&original, |want| &want.item).clone();
            if let Some(want) = want {
                let (wanted, subject) = (want.item.clone(), subject.cloned());
                let held = Held {
                    original,
                    wanted,
                    subject,
                };
                self.record.paths.insert(path.clone(), held);
            }
            if !live.satisfies(&after) {
                let before = held.and_then(|held| held.subject.as_ref());
                self.touched.extend(subject.or(before).cloned());
                self.paths.push(Edit {
                    path: path.clone(),
                    after: after.labelled_like(&live),
                    before: live,
                });
            }
        }
        Ok(())
    }

    fn find_parts(
        &mut self,
        view: &View,
        wanted: Vec<(Part, Bytes)>,
        old: &[HeldPart],
        repair: bool,
    ) -> Result<()> {
        let read = |part: &Part| {
            part.read(view.store.tree)
                .with_context(|| format!("user {}", part.user()))
        };
        let mut targets = Vec::new();
        for held in old {
            if wanted.iter().all(|(part, _)| *part != held.part) {
                targets.push((held.part.clone(), held.original.clone()));
            }
        }
        for (part, text) in wanted {
            let (held, wanted) = (old.iter().find(|held| held.part == part), Some(text));
            if repair || held.is_none_or(|held| held.wanted != wanted) {
                targets.push((part.clone(), wanted.clone()));
            }
            let original = match held {
                Some(held) => held.original.clone(),
                None => part.as_original(read(&part)?),
            };
            self.record.parts.push(HeldPart {
                part,
                original,
                wanted,
            });
        }
        for (part, after) in targets {
            let before = read(&part)?;
            if before != after {
                self.touched.push(Subject::User(part.user().to_owned()));
                self.parts.push(PartEdit {
                    part,
                    before,
                    after,
                });
            }
        }
        Ok(())
    }
}
