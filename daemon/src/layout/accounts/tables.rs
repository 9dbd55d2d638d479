//! `/etc/passwd` and the files that go with it, as rows in memory.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::{
    disk::Tree,
    store::{UserSetting, operations::RowEdit},
};

pub const PASSWD: &str = "/etc/passwd";
pub const GROUP: &str = "/etc/group";
pub const SHADOW: &str = "/etc/shadow";
pub const GSHADOW: &str = "/etc/gshadow";
pub const OF_USERS: [&str; 4] = [SHADOW, "/etc/subuid", "/etc/subgid", PASSWD];
pub const OF_GROUPS: [&str; 2] = [GSHADOW, GROUP];

/// Columns of `/etc/passwd`. A group has its own id, and its members, in the same two.
pub const ID: usize = 2;
pub const GID: usize = 3;
const MEMBERS: usize = 3;
pub const HOME: usize = 5;

pub type Row = Vec<String>;

/// By path, the rows of each table that the node has.
#[derive(Clone, Default)]
pub struct Tables(BTreeMap<&'static str, Vec<Row>>);

pub fn parse(text: &str) -> Vec<Row> {
    let rows = text.split_terminator('\n');
    rows.map(|row| row.split(':').map(Into::into).collect())
        .collect()
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').filter(|name| !name.is_empty())
}

fn column(setting: UserSetting) -> Option<usize> {
    match setting {
        UserSetting::Gid => Some(GID),
        UserSetting::Gecos => Some(4),
        UserSetting::Shell => Some(6),
        UserSetting::Groups => None,
    }
}

pub fn is_named(row: &Row, name: &str) -> bool {
    row.first().is_some_and(|first| first == name)
}

impl Tables {
    pub fn read(tree: Tree) -> Result<Self> {
        let mut tables = Self::default();
        for path in OF_GROUPS.into_iter().chain(OF_USERS) {
            let text = tree.text(path)?;
            ensure!(
                text.is_some() || ![PASSWD, GROUP].contains(&path),
                "this node has no {path} to put accounts in"
            );
            tables.0.extend(text.map(|text| (path, parse(&text))));
        }
        Ok(tables)
    }

    pub fn set_text(&mut self, table: &'static str, text: &str) {
        self.0.insert(table, parse(text));
    }

    pub fn text(&self, table: &str) -> Option<String> {
        let rows = self.0.get(table)?.iter();
        Some(rows.map(|row| row.join(":") + "\n").collect())
    }

    pub fn rows(&self, table: &str) -> impl Iterator<Item = &Row> {
        self.0.get(table).into_iter().flatten()
    }

    fn rows_mut(&mut self, table: &str) -> impl Iterator<Item = &mut Row> {
        self.0.get_mut(table).into_iter().flatten()
    }

    pub fn row(&self, table: &str, name: &str) -> Option<&Row> {
        self.rows(table).find(|row| is_named(row, name))
    }

    pub fn get(&self, table: &str, name: &str, column: usize) -> Option<&str> {
        Some(self.row(table, name)?.get(column)?)
    }

    pub fn id(&self, table: &str, name: &str) -> Option<u32> {
        self.get(table, name, ID)?.parse().ok()
    }

    /// The first name that has this id in the column.
    pub fn holder(&self, table: &str, column: usize, id: u32) -> Option<&str> {
        let has_id = |row: &&Row| row.get(column).is_some_and(|field| field.parse() == Ok(id));
        Some(self.rows(table).find(has_id)?.first()?)
    }

    pub fn push(&mut self, table: &str, row: Row) {
        if let Some(rows) = self.0.get_mut(table) {
            // A row may be left of an account that was half deleted.
            rows.retain(|other| other.first() != row.first());
            rows.push(row);
        }
    }

    pub fn remove(&mut self, tables: &[&str], name: &str) {
        for (_, rows) in self
            .0
            .iter_mut()
            .filter(|(table, _)| tables.contains(table))
        {
            if let Some(at) = rows.iter().position(|row| is_named(row, name)) {
                rows.remove(at);
            }
        }
    }

    pub fn setting(&self, user: &str, setting: UserSetting) -> String {
        if let Some(column) = column(setting) {
            return self
                .get(PASSWD, user, column)
                .unwrap_or_default()
                .to_owned();
        }
        let is_member = |row: &&Row| {
            row.get(MEMBERS)
                .is_some_and(|all| list(all).any(|member| member == user))
        };
        let groups = self
            .rows(GROUP)
            .filter(is_member)
            .filter_map(|row| Some(row.first()?.as_str()));
        let groups: BTreeSet<_> = groups.collect();
        groups.into_iter().collect::<Vec<_>>().join(",")
    }

    /// A value that is no longer `from` stays as it is, and so does a group that neither lists.
    pub fn change(&mut self, user: &str, setting: UserSetting, from: &str, to: &str) {
        if let Some(column) = column(setting) {
            let row = self.rows_mut(PASSWD).find(|row| is_named(row, user));
            if let Some(cell) = row
                .and_then(|row| row.get_mut(column))
                .filter(|field| *field == from)
            {
                to.clone_into(cell);
            }
            return;
        }
        for table in OF_GROUPS {
            for row in self.rows_mut(table) {
                let [was, is] = [from, to].map(|all| list(all).any(|group| is_named(row, group)));
                if let Some(members) = row.get_mut(MEMBERS).filter(|_| was != is) {
                    let others = list(members).filter(|member| *member != user);
                    *members = others
                        .chain(is.then_some(user))
                        .collect::<Vec<_>>()
                        .join(",");
                }
            }
        }
    }

    /// The rows that differ in `after`.
    pub fn edits(&self, after: &Self, tree: Tree) -> Result<Vec<RowEdit>> {
        let mut edits = Vec::new();
        for table in OF_GROUPS.into_iter().chain(OF_USERS) {
            let [old, new] = [self, after].map(|tables| {
                let mut by_name = BTreeMap::new();
                for (line, row) in tables.rows(table).enumerate() {
                    if let Some(name) = row.first() {
                        by_name.entry(name).or_insert((line, row.join(":")));
                    }
                }
                by_name
            });
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let (old, new) = (old.get(name), new.get(name));
                let [before, after] =
                    [old, new].map(|side| side.map(|(_, row)| row.as_str().into()));
                if let Some((line, _)) = old.or(new).filter(|_| before != after) {
                    let (table, name, line) = (tree.resolve(table)?, name.to_string(), *line);
                    edits.push(RowEdit {
                        table,
                        name,
                        line,
                        before,
                        after,
                    });
                }
            }
        }
        Ok(edits)
    }
}
