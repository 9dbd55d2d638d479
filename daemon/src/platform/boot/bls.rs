//! GRUB with BootLoaderSpec entries, as Fedora and RHEL lay it out: the trial
//! in an entry of its own, and the default through `grubby`.

use anyhow::{Context, Result, ensure};

use super::{Boot, TRIAL_ARGUMENTS, command_line, remove_entries};
use crate::{
    disk::{Meta, Tree},
    machine::Machine,
    store::operations::KernelArguments,
};

const ENTRIES: &str = "/boot/loader/entries";
/// Version 0 sorts last, as the rescue entry does, so it never becomes the default.
const SUFFIX: &str = "-0-refit-trial";

/// The default entry's ID and its file.
async fn default_entry(boot: &Boot<'_, impl Machine>) -> Result<(String, String)> {
    let info = boot.machine.run("grubby", &["--info=DEFAULT"]).await?;
    let id = info.lines().find_map(|line| line.strip_prefix("id="));
    let id = id
        .context("grubby names no default entry")?
        .trim_matches('"');
    let path = format!("{ENTRIES}/{id}.conf");
    let text = boot.tree.text(&path)?;
    Ok((
        id.to_owned(),
        text.with_context(|| format!("{path} is missing"))?,
    ))
}

pub async fn base(
    boot: &Boot<'_, impl Machine>,
    added: &[String],
    wanted: &[String],
) -> Result<Vec<String>> {
    // grubby is a shell script that hands its arguments to sed.
    for argument in wanted {
        ensure!(
            argument != "--" && command_line::is_plain(argument),
            "grubby cannot pass {argument:?} unchanged; use only letters, digits and =,.:/_+-@%"
        );
    }
    let (id, text) = default_entry(boot).await?;
    let options = text.lines().find_map(|line| line.strip_prefix("options "));
    let options = options.with_context(|| format!("the boot entry {id} has no options"))?;
    ensure!(
        !options.contains("$kernelopts"),
        "the boot entry {id} takes its arguments from grubenv, where they cannot be tried once"
    );
    let words = options.split_whitespace().map(str::to_owned).collect();
    Ok(command_line::without(words, added))
}

fn trial_entry(default: &str, change: &KernelArguments) -> String {
    let own = ["title ", "options ", "id "];
    let kept = default
        .lines()
        .filter(|l| !own.iter().any(|key| l.starts_with(key)));
    let kept: String = kept.map(|line| format!("{line}\n")).collect();
    let arguments = [&change.base[..], &change.after].concat().join(" ");
    format!("title Refit trial\n{kept}options {arguments} {TRIAL_ARGUMENTS}\n")
}

pub async fn add_trial(boot: &Boot<'_, impl Machine>, change: &KernelArguments) -> Result<String> {
    let (default, text) = default_entry(boot).await?;
    let id = format!("{}{SUFFIX}", default.split('-').next().unwrap_or_default());
    let path = boot.tree.resolve(&format!("{ENTRIES}/{id}.conf"))?;
    boot.tree.rewrite(
        &path,
        trial_entry(&text, change).as_bytes(),
        Meta::root(0o644),
    )?;
    Ok(id)
}

pub fn remove_trial(tree: Tree) -> Result<()> {
    remove_entries(tree, &tree.resolve(ENTRIES)?, &format!("{SUFFIX}.conf"))
}

/// What to remove and what to add. grubby replaces every argument of the same
/// name, so the node's own arguments of that name are given again.
fn edits(change: &KernelArguments, arguments: &[String]) -> (String, String) {
    let name = |argument: &str| argument.split('=').next().unwrap_or_default().to_owned();
    let ours = [&change.before[..], &change.after].concat();
    let names: Vec<_> = ours.iter().map(|argument| name(argument)).collect();
    let own = change.base.iter().filter(|a| names.contains(&name(a)));
    let added: Vec<_> = own.chain(arguments).map(String::as_str).collect();
    (ours.join(" "), added.join(" "))
}

pub async fn set_default(
    boot: &Boot<'_, impl Machine>,
    change: &KernelArguments,
    arguments: &[String],
) -> Result<()> {
    let (remove, add) = edits(change, arguments);
    let (remove, add) = (format!("--remove-args={remove}"), format!("--args={add}"));
    boot.machine
        .run("grubby", &["--update-kernel=ALL", &remove, &add])
        .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::operations::Loader;

    fn change() -> KernelArguments {
        KernelArguments {
            kernel: None,
            loader: Loader::Bls,
            partition: None,
            base: command_line::words("root=/dev/a console=ttyS0 $tuned_params"),
            before: command_line::words("old=1"),
            after: command_line::words("console=tty0 size=2M size=1G"),
        }
    }

    #[test]
    fn the_trial_entry_differs_only_in_title_and_options() {
        let default = "title Linux\nlinux /vmlinuz\ninitrd /initrd\noptions root=/dev/a old=1\n";
        assert_eq!(
            trial_entry(default, &change()),
            format!(
                "title Refit trial\nlinux /vmlinuz\ninitrd /initrd\noptions root=/dev/a \
                 console=ttyS0 $tuned_params console=tty0 size=2M size=1G {TRIAL_ARGUMENTS}\n"
            )
        );
    }

    #[test]
    fn the_node_s_own_arguments_survive_a_commit_and_its_undo() {
        let change = change();
        let (remove, add) = edits(&change, &change.after);
        assert_eq!(remove, "old=1 console=tty0 size=2M size=1G");
        assert_eq!(add, "console=ttyS0 console=tty0 size=2M size=1G");
        assert_eq!(edits(&change, &change.before).1, "console=ttyS0 old=1");
    }
}
