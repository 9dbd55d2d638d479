//! The rows of a new user or group. The node's own `useradd` and `groupadd` write
//! them, into a copy, so its ranges of ids, its defaults and its rules for names hold.

use anyhow::{Context, Result, bail, ensure};
use refit_proto::{
    config::{Group, UserAccount},
    text,
};

use super::tables::{self, GROUP, GSHADOW, HOME, ID, OF_GROUPS, OF_USERS, PASSWD, SHADOW, Tables};
use crate::{
    machine::{self, COPY, CopyEntry, CopyFiles, CopyRun, Machine},
    sys,
    view::View,
};

const SETTINGS: [&str; 2] = ["/etc/login.defs", "/etc/default/useradd"];

pub struct Creator<'a, M> {
    pub view: &'a View<'a>,
    pub machine: Option<&'a M>,
    /// The tables as the node has them now.
    pub live: &'a Tables,
}

fn flag(name: &str, is_set: Option<bool>) -> Option<String> {
    (is_set == Some(true)).then(|| format!("--{name}"))
}

fn option(name: &str, value: Option<impl ToString>) -> Option<String> {
    value.map(|value| format!("--{name}={}", value.to_string()))
}

fn refuse_taken(tables: &Tables, table: &str, what: &str, id: Option<u32>) -> Result<()> {
    match id.and_then(|id| Some((id, tables.holder(table, ID, id)?))) {
        Some((id, holder)) => bail!("{holder} has the {what} {id} on this node; choose another"),
        None => Ok(()),
    }
}

impl<M: Machine> Creator<'_, M> {
    pub async fn group(&self, tables: &mut Tables, name: &str, group: &Group) -> Result<()> {
        refuse_taken(tables, GROUP, "gid", group.gid)?;
        let options = [option("gid", group.gid), flag("system", group.system)];
        *tables = self
            .run("groupadd", &options, name, tables, group.gid.is_none())
            .await?;
        self.refuse_remote(tables, GROUP, name).await
    }

    pub async fn user(&self, tables: &mut Tables, name: &str, user: &UserAccount) -> Result<()> {
        refuse_taken(tables, PASSWD, "uid", user.uid)?;
        let own_group = tables
            .id(GROUP, name)
            .filter(|_| user.no_user_group != Some(true));
        let group = match user
            .primary_group
            .clone()
            .or(own_group.map(|gid| gid.to_string()))
        {
            Some(group) => format!("--gid={group}"),
            None if user.no_user_group == Some(true) => "--no-user-group".into(),
            None => "--user-group".into(),
        };
        let add = async |uid: Option<u32>| {
            let options = [
                option("uid", uid),
                option("home-dir", user.home_dir.as_ref()),
                flag("system", user.system),
                Some(group.clone()),
                // With useradd's own `!`, sshd refuses keys too, unless it uses PAM.
                Some("--password=*".into()),
                Some("--no-create-home".into()),
                Some("--no-log-init".into()),
            ];
            self.run("useradd", &options, name, tables, uid.is_none())
                .await
        };
        let mut added = add(user.uid).await?;
        // An account that comes back gets the home that it left.
        let home = self
            .view
            .resolve(added.get(PASSWD, name, HOME).unwrap_or("/"))?;
        let owner = self.view.store.tree.stat(&home)?.map(|stat| stat.meta.uid);
        let is_free = |uid: &u32| {
            *uid != 0
                && self
                    .live
                    .holder(PASSWD, ID, *uid)
                    .or(tables.holder(PASSWD, ID, *uid))
                    .is_none()
        };
        if let Some(uid) = owner.filter(is_free).filter(|_| user.uid.is_none()) {
            added = add(Some(uid)).await?;
        }
        *tables = added;
        self.refuse_remote(tables, PASSWD, name).await
    }

    /// The tables with the rows that the program adds for `name`.
    async fn run(
        &self,
        program: &str,
        options: &[Option<String>],
        name: &str,
        tables: &Tables,
        chooses_id: bool,
    ) -> Result<Tables> {
        let mut files = CopyFiles::new();
        for path in SETTINGS {
            files.extend(
                self.view
                    .text(path)?
                    .map(|text| (path[1..].to_owned(), CopyEntry::Text(text))),
            );
        }
        let all = OF_GROUPS.into_iter().chain(OF_USERS);
        let present: Vec<_> = all
            .filter_map(|table| Some((table, tables.text(table)?)))
            .collect();
        for (table, text) in &present {
            let text = match *table {
                SHADOW | GSHADOW => String::new(),
                PASSWD if chooses_id => format!(
                    "{text}{}{}",
                    self.departed(tables, table),
                    self.uids_in_use()?
                ),
                GROUP if chooses_id => format!("{text}{}", self.departed(tables, table)),
                _ => text.clone(),
            };
            files.insert(table[1..].to_owned(), CopyEntry::Text(text));
        }
        let options = options.iter().flatten().cloned();
        let run = CopyRun {
            program,
            arguments: ["--prefix", COPY]
                .map(Into::into)
                .into_iter()
                .chain(options)
                .chain([name.into()])
                .collect(),
            results: &present
                .iter()
                .map(|(table, _)| &table[1..])
                .collect::<Vec<_>>(),
            ..CopyRun::default()
        };
        let output = match self.machine {
            Some(machine) => machine.run_on_copy(&files, &run).await?,
            None => machine::run_on_copy_in(&std::env::temp_dir(), &files, &run).await?,
        };
        let printed = text::excerpt(output.printed.trim(), 300);
        ensure!(
            output.succeeded,
            "{program} refuses it; correct the entry. It says: {printed}"
        );
        let mut added = tables.clone();
        for ((table, _), text) in present.iter().zip(&output.results) {
            let mut rows = tables::parse(text).into_iter();
            let row = rows.rfind(|row| tables::is_named(row, name));
            let is_own = tables.row(GROUP, name).is_none() || OF_USERS.contains(table);
            if let Some(row) =
                row.filter(|_| is_own && (program == "useradd" || OF_GROUPS.contains(table)))
            {
                added.push(table, row);
            }
        }
        Ok(added)
    }

    /// The rows that this update removes, under other names. Their files and
    /// processes may remain, so their ids must not go to a new account.
    fn departed(&self, tables: &Tables, table: &str) -> String {
        let gone = self.live.rows(table).filter(|row| {
            row.first()
                .is_some_and(|name| tables.row(table, name).is_none())
        });
        gone.map(|row| format!("_{}\n", row.join(":"))).collect()
    }

    /// A row for the owner of each process and of each directory in `/home`, whose account may be long gone.
    fn uids_in_use(&self) -> Result<String> {
        let tree = self.view.store.tree;
        let running = self.machine.map(Machine::process_owners).transpose()?;
        let (homes, mut uids) = (tree.resolve("/home")?, running.unwrap_or_default());
        for name in tree.list(&homes)? {
            uids.extend(
                tree.stat(&format!("{homes}/{name}"))?
                    .map(|stat| stat.meta.uid),
            );
        }
        let rows = uids
            .iter()
            .map(|uid| format!("_{uid}:x:{uid}:{uid}::/:/\n"));
        Ok(rows.collect())
    }

    /// On a copy, the programs do not ask LDAP or systemd.
    async fn refuse_remote(&self, tables: &Tables, table: &str, name: &str) -> Result<()> {
        let id = tables
            .id(table, name)
            .with_context(|| format!("no row for it was added to {table}"))?;
        let Some(machine) = self.machine.filter(|machine| machine.has_program("getent")) else {
            return Ok(());
        };
        let keys = [
            self.live
                .row(table, name)
                .is_none()
                .then(|| name.to_owned()),
            self.live
                .holder(table, ID, id)
                .is_none()
                .then(|| id.to_string()),
        ];
        for key in keys.into_iter().flatten() {
            match machine
                .run("getent", &[table.trim_start_matches("/etc/"), &key])
                .await
            {
                Ok(_) => bail!(
                    "this node has {key} from another source than {table}, such as LDAP; choose another name or id"
                ),
                Err(error) if sys::is_transient(&error) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }
}
