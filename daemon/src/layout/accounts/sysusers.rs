//! The accounts that the config's `sysusers.d` files will create, so that its
//! other files and its SSH keys can belong to them.

use anyhow::{Result, ensure};
use refit_proto::{
    plan::{Rules, rules_of},
    text,
};

use super::Accounts;
use crate::{
    layout::View,
    machine::{COPY, CopyEntry, CopyFiles, CopyRun, Machine},
    store::{Config, Entry},
};

const TABLES: [&str; 2] = ["etc/passwd", "etc/group"];

/// Gives `accounts` the ids that `systemd-sysusers` chooses on a copy of the node's tables.
pub async fn foresee(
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
                match Vec::from_iter(line.split_whitespace())[..] {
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
    let is_needed = lacks_group || accounts.declared.iter().any(|it| accounts.is_to_come(it));
    let Some(machine) = machine.filter(|it| is_needed && it.has_program("systemd-sysusers")) else {
        return Ok(());
    };
    for (name, table) in TABLES.into_iter().zip([&accounts.passwd, &accounts.group]) {
        files.insert(name.to_owned(), CopyEntry::Text(table.clone()));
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
        text::quoted(&text::truncate(output.said.trim(), 300))
    );
    if let Ok(tables) = <[String; 2]>::try_from(output.results) {
        [accounts.passwd, accounts.group] = tables;
    }
    Ok(())
}
