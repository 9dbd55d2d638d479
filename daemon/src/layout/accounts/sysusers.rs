//! The accounts that the config's `sysusers.d` files will create, so that its
//! other files and its SSH keys can belong to them.

use anyhow::{Result, ensure};
use refit_proto::{
    plan::{Rules, rules_of},
    text,
};

use super::{
    Accounts,
    tables::{GROUP, PASSWD},
};
use crate::{
    machine::{COPY, CopyEntry, CopyFiles, CopyRun, Machine},
    store::{Config, Entry},
    view::View,
};

const TABLES: [&str; 2] = ["etc/passwd", "etc/group"];

/// Gives `accounts` the ids that `systemd-sysusers` chooses on a copy of the node's tables.
pub async fn add_declared(
    accounts: &mut Accounts,
    view: &View<'_>,
    machine: Option<&impl Machine>,
    config: &Config,
) -> Result<()> {
    let (mut files, mut lacks_group) = (CopyFiles::new(), false);
    for (path, entry) in &config.paths {
        if let (Some(Rules::Sysusers), Entry::File { contents, .. }) = (rules_of(path), entry)
            && path.ends_with(".conf")
        {
            let text =
                String::from_utf8_lossy(&view.store.read(contents, &view.objects)?).into_owned();
            for line in text.lines() {
                match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["u" | "u!", name, ..] => accounts.declared.extend([name.to_owned()]),
                    ["g", name, ..] => lacks_group |= !accounts.has_group(name),
                    _ => {}
                }
            }
            files.insert(
                path.trim_start_matches('/').to_owned(),
                CopyEntry::Text(text),
            );
        }
    }
    let is_needed = lacks_group
        || accounts
            .declared
            .iter()
            .any(|user| accounts.is_to_come(user));
    let Some(machine) =
        machine.filter(|machine| is_needed && machine.has_program("systemd-sysusers"))
    else {
        return Ok(());
    };
    for (name, table) in TABLES.into_iter().zip([PASSWD, GROUP]) {
        files.insert(
            name.to_owned(),
            CopyEntry::Text(accounts.tables.text(table).unwrap_or_default()),
        );
    }
    let run = CopyRun {
        program: "systemd-sysusers",
        arguments: vec![format!("--root={COPY}")],
        results: &TABLES,
        ..CopyRun::default()
    };
    let output = machine.run_on_copy(&files, &run).await?;
    ensure!(
        output.succeeded,
        "systemd-sysusers refuses a file in /etc/sysusers.d; correct it. It says: {}",
        text::excerpt(output.printed.trim(), 300)
    );
    for (table, text) in [PASSWD, GROUP].into_iter().zip(&output.results) {
        accounts.tables.set_text(table, text);
    }
    Ok(())
}
