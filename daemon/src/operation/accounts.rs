//! Users and groups, as rows of `/etc/passwd` and the files that go with it.
//!
//! `useradd` has chosen each new row, on a copy. It does not write the real files,
//! because it replaces them one by one and cannot go on from half way. Nor does
//! `userdel`, which refuses while the account has a process.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::{Direction, Kind, Writer};
use crate::{
    disk::{Digest, Meta, Tree, parent},
    machine::Machine,
    store::operations::{Accounts, RowEdit},
};

fn columns(row: &[u8]) -> Vec<&[u8]> {
    row.split(|byte| *byte == b':').collect()
}

fn rows(table: &[u8]) -> Vec<Vec<u8>> {
    let lines = table.split_inclusive(|byte| *byte == b'\n');
    lines
        .map(|line| line.strip_suffix(b"\n").unwrap_or(line).to_vec())
        .collect()
}

impl RowEdit {
    fn is_about(&self, row: &[u8]) -> bool {
        columns(row).first() == Some(&self.name.as_bytes())
    }

    fn is_in(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.table.ends_with(name))
    }

    fn ends(&self, direction: Direction) -> (Option<&[u8]>, Option<&[u8]>) {
        let (before, after) = (self.before.as_deref(), self.after.as_deref());
        direction.pick((after, before), (before, after))
    }

    /// Makes the change in a row that someone else has changed too.
    fn merged(&self, live: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
        let (from, to) = (columns(from), columns(to));
        let each = columns(live).into_iter().enumerate().map(|(at, live)| {
            match (from.get(at), to.get(at)) {
                (Some(from), Some(to))
                    if from != to
                        && live != *from
                        && at == 3
                        && self.is_in(&["/group", "/gshadow"]) =>
                {
                    let [mut members, from, to] = [live, from, to].map(|all| {
                        all.split(|byte| *byte == b',')
                            .filter(|member| !member.is_empty())
                            .collect::<Vec<_>>()
                    });
                    members.retain(|member| to.contains(member) || !from.contains(member));
                    let new = to
                        .iter()
                        .filter(|member| !from.contains(member) && !members.contains(member));
                    [members.clone(), new.copied().collect()]
                        .concat()
                        .join(&b',')
                }
                (Some(from), Some(to)) if live == *from => to.to_vec(),
                _ => live.to_vec(),
            }
        });
        each.collect::<Vec<_>>().join(&b':')
    }
}

fn edited(table: &[u8], mut edits: Vec<&RowEdit>, direction: Direction) -> Vec<u8> {
    let mut rows = rows(table);
    // With the removals done, each row can go back to its own line.
    edits.sort_by_key(|edit| (edit.ends(direction).1.is_some(), edit.line));
    for edit in edits {
        match (
            rows.iter().position(|row| edit.is_about(row)),
            edit.ends(direction),
        ) {
            (Some(at), (_, None)) => drop(rows.remove(at)),
            (Some(at), (Some(from), Some(to))) if rows[at] != to => {
                rows[at] = edit.merged(&rows[at], from, to)
            }
            (None, (None, Some(to))) => rows.insert(edit.line.min(rows.len()), to.to_vec()),
            _ => {}
        }
    }
    rows.into_iter()
        .flat_map(|row| row.into_iter().chain([b'\n']))
        .collect()
}

impl Accounts {
    fn tables(&self) -> Vec<&str> {
        let mut tables: Vec<_> = self.rows.iter().map(|edit| &*edit.table).collect();
        tables.dedup();
        tables
    }

    /// The names that others have taken since the update was prepared, or whose ids they have.
    fn taken(&self, tree: Tree, direction: Direction) -> Result<BTreeSet<&str>> {
        let id = |row: &[u8]| columns(row).get(2).map(|id| id.to_vec());
        let mut taken = BTreeSet::new();
        for edit in self
            .rows
            .iter()
            .filter(|edit| edit.is_in(&["/passwd", "/group"]))
        {
            let ((Some(own), None) | (None, Some(own))) = edit.ends(direction) else {
                continue;
            };
            let is_edited = |row: &[u8]| {
                self.rows
                    .iter()
                    .any(|other| other.table == edit.table && other.is_about(row))
            };
            let clashes = |row: &Vec<u8>| {
                if edit.is_about(row) {
                    id(row) != id(own)
                } else {
                    direction == Direction::Apply
                        && edit.before.is_none()
                        && id(row) == id(own)
                        && !is_edited(row)
                }
            };
            if rows(&tree.read(&edit.table)?.unwrap_or_default())
                .iter()
                .any(clashes)
            {
                taken.insert(&*edit.name);
            }
        }
        Ok(taken)
    }
}

impl Kind for Accounts {
    fn files(&self, _: Direction) -> Vec<(&str, Option<&Digest>)> {
        self.tables()
            .into_iter()
            .map(|table| (table, None))
            .collect()
    }

    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        let (tree, direction) = (writer.store.tree, writer.direction);
        let _lock = tree.0.lock_accounts().context("cannot lock the accounts")?;
        let taken = self.taken(tree, direction)?;
        ensure!(
            taken.is_empty() || direction == Direction::Undo,
            "something else has just taken the name or the id of {}; retry",
            refit_proto::text::some_of(&taken, 3)
        );
        for table in self
            .tables()
            .into_iter()
            .filter(|table| writer.can_reach(table))
        {
            let old = tree
                .read(table)?
                .with_context(|| format!("{table} is gone"))?;
            let own = self
                .rows
                .iter()
                .filter(|edit| edit.table == table && !taken.contains(&*edit.name));
            let new = edited(&old, own.collect(), direction);
            if new == old {
                // An earlier attempt may have died before its flush.
                tree.unstage(table)?;
                tree.sync(parent(table))?;
            } else {
                tree.rewrite(table, &new, Meta::root(0o600))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(name: &str, line: usize, before: Option<&str>, after: Option<&str>) -> RowEdit {
        RowEdit {
            table: "/etc/group".into(),
            name: name.into(),
            line,
            before: before.map(Into::into),
            after: after.map(Into::into),
        }
    }

    #[test]
    fn an_undo_keeps_what_others_wrote_during_the_trial() {
        let edits = [
            edit("adm", 0, Some("adm:x:4:ada,bob"), Some("adm:x:4:bob,eve")),
            edit("old", 1, Some("old:x:7:"), None),
            edit("new", 2, None, Some("new:x:9:")),
        ];
        let run = |table: &[u8], direction| edited(table, edits.iter().collect(), direction);
        let before = b"adm:x:4:ada,bob\nold:x:7:\nh\xe9:x:8:\n";
        let after = run(before, Direction::Apply);
        assert_eq!(after, b"adm:x:4:bob,eve\nh\xe9:x:8:\nnew:x:9:\n");
        assert_eq!(run(&after, Direction::Apply), after);
        assert_eq!(run(&after, Direction::Undo), before);

        let changed = b"adm:x:4:bob,eve,kim\nnew:x:9:\nlate:x:10:\n";
        assert_eq!(
            run(changed, Direction::Undo),
            b"adm:x:4:bob,kim,ada\nold:x:7:\nlate:x:10:\n"
        );
    }
}
