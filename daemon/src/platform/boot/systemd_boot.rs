//! systemd-boot: the trial in an entry of its own, named in the EFI variable for
//! one boot, and the default in the entries and in `kernel-install`'s `cmdline`.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{Boot, TRIAL_ARGUMENTS, UNIFIED_IMAGE, command_line, remove_entries};
use crate::{
    disk::{Body, Meta, Tree, parent},
    machine::Machine,
    store::operations::KernelArguments,
};

/// With no `sort-key`, a name that ends so sorts after the entry that it is a copy of.
const SUFFIX: &str = "-refit-trial.conf";
/// What `kernel-install` gives a new kernel: the first that exists, or else `/proc/cmdline`.
const CMDLINE: [&str; 2] = ["/etc/kernel/cmdline", "/usr/lib/kernel/cmdline"];

/// An entry as `bootctl` lists it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    id: String,
    /// Absent for those that the boot loader makes up, such as the firmware's set-up.
    path: Option<String>,
    root: Option<String>,
    linux: Option<String>,
    /// A one-shot entry counts as the default.
    is_default: Option<bool>,
}

async fn entries(boot: &Boot<'_, impl Machine>) -> Result<Vec<Entry>> {
    let listed = boot
        .machine
        .run("bootctl", &["list", "--json=short"])
        .await?;
    serde_json::from_str(&listed).context("cannot read the entries that bootctl lists")
}

/// The default entry, if it has a kernel and options of its own.
struct DefaultEntry {
    id: String,
    path: String,
    partition: String,
    text: String,
}

async fn default_entry(boot: &Boot<'_, impl Machine>) -> Result<DefaultEntry> {
    let mut entries = entries(boot).await?.into_iter();
    let entry = entries.find(|entry| entry.is_default == Some(true));
    let entry =
        entry.context("bootctl names no default entry; it must be of systemd 253 or later")?;
    let id = entry.id;
    let (Some(path), Some(partition)) = (entry.path, entry.root) else {
        bail!("the default entry, {id}, boots no Linux; choose another with `bootctl set-default`");
    };
    ensure!(
        path.ends_with(".conf") && entry.linux.is_some_and(|linux| !linux.ends_with(".efi")),
        "the default entry, {id}, is {UNIFIED_IMAGE}"
    );
    let text = boot.tree.text(&path)?;
    Ok(DefaultEntry {
        id,
        text: text.with_context(|| format!("{path} is missing"))?,
        path: boot.tree.resolve(&path)?,
        partition: boot.tree.resolve(&partition)?,
    })
}

fn key(line: &str) -> &str {
    line.split_whitespace().next().unwrap_or_default()
}

/// Several `options` lines add up.
fn options(entry: &str) -> Vec<String> {
    let lines = entry.lines().filter(|line| key(line) == "options");
    lines
        .flat_map(|line| command_line::words(line).split_off(1))
        .collect()
}

/// The entry with other options, and without the lines of the keys in `dropped`.
fn with_options(entry: &str, options: &str, dropped: &[&str]) -> String {
    let is_kept = |line: &&str| key(line) != "options" && !dropped.contains(&key(line));
    let kept = entry
        .lines()
        .filter(is_kept)
        .map(|line| format!("{line}\n"));
    format!("{}options {options}\n", kept.collect::<String>())
}

/// FAT gives every file the same owner and mode, and refuses any other.
fn write_like(tree: Tree, path: &str, text: &str, model: &str) -> Result<()> {
    let model = tree
        .stat(model)?
        .with_context(|| format!("{model} is missing"))?;
    tree.replace(path, Body::File(&mut text.as_bytes()), &model.meta.plain())
}

/// The node's own arguments, and where the entries' partition is mounted.
pub async fn base(
    boot: &Boot<'_, impl Machine>,
    added: &[String],
    wanted: &[String],
) -> Result<(Vec<String>, Option<String>)> {
    for argument in wanted {
        ensure!(
            argument != "--" && !argument.contains(char::is_control),
            "systemd-boot cannot pass {argument:?} unchanged; leave out `--` and control characters"
        );
    }
    let cmdline = boot.tree.text(CMDLINE[0])?.unwrap_or_default();
    ensure!(
        added.is_empty()
            || cmdline
                .lines()
                .any(|line| line == command_line::line(added))
            || !command_line::contains(&command_line::words(&cmdline), added),
        "{} has Refit's arguments among others; give them a line of their own again: {}",
        CMDLINE[0],
        command_line::line(added)
    );
    let entry = default_entry(boot).await?;
    for partition in [&entry.partition, "/efi", "/boot/efi"] {
        let path = format!("{partition}/loader/loader.conf");
        let text = boot.tree.text(&path)?.unwrap_or_default();
        let is_saved = |line: &str| line.split_whitespace().eq(["default", "@saved"]);
        ensure!(
            !text.lines().any(is_saved),
            "{path} has `default @saved`, so an entry on trial would become the default; name an entry there"
        );
    }
    let base = command_line::without(options(&entry.text), added);
    Ok((base, Some(entry.partition)))
}

pub async fn arm(boot: &Boot<'_, impl Machine>, change: &KernelArguments) -> Result<()> {
    disarm(boot, change).await?;
    let default = default_entry(boot).await?;
    let id = format!("{}{SUFFIX}", default.id.trim_end_matches(".conf"));
    let options = command_line::line(change.base.iter().chain(&change.after));
    let options = format!("{options} {TRIAL_ARGUMENTS}");
    let text = with_options(&default.text, &options, &["title", "sort-key"]);
    let path = format!("{}/{id}", parent(&default.path));
    write_like(
        boot.tree,
        &path,
        &format!("title Refit trial\n{text}"),
        &default.path,
    )?;
    ensure!(
        default_entry(boot).await?.id == default.id,
        "systemd-boot would take the trial's entry for its default, and boot it every time; \
         name the default with `bootctl set-default`"
    );
    boot.machine.flush(change.directory()).await?;
    boot.machine
        .run("bootctl", &["set-oneshot", &id])
        .await
        .map(drop)
}

pub async fn disarm(boot: &Boot<'_, impl Machine>, change: &KernelArguments) -> Result<()> {
    let is_armed = |entry: &Entry| entry.id.ends_with(SUFFIX) && entry.is_default == Some(true);
    if entries(boot).await?.iter().any(is_armed) {
        boot.machine.run("bootctl", &["set-oneshot", ""]).await?;
    }
    let directory = format!("{}/loader/entries", change.directory());
    remove_entries(boot.tree, &directory, SUFFIX)
}

/// Refit's arguments are one line of `cmdline`, the last. Older releases of
/// `kernel-install` know no comments, so nothing else marks it.
fn with_line(cmdline: &str, either: [&[String]; 2], arguments: &[String]) -> String {
    let ours = either.map(command_line::line);
    let is_ours = |line: &&str| !line.is_empty() && ours.iter().any(|ours| ours == line);
    let new = command_line::line(arguments);
    let lines = cmdline.lines().filter(|line| !is_ours(line));
    let lines = lines.chain((!new.is_empty()).then_some(&*new));
    lines.map(|line| format!("{line}\n")).collect()
}

/// Changes each entry that has the default entry's arguments. Rescue entries and other systems' stay.
pub async fn set_default(
    boot: &Boot<'_, impl Machine>,
    change: &KernelArguments,
    arguments: &[String],
) -> Result<()> {
    let (tree, either) = (boot.tree, [&change.before[..], &change.after]);
    // Without the file, the next kernel would get the arguments of the trial's boot.
    let is_per_entry = |word: &&String| word.starts_with("systemd.machine_id=");
    let own = || command_line::line(change.base.iter().filter(|word| !is_per_entry(word)));
    let cmdline = tree
        .text(CMDLINE[0])?
        .or(tree.text(CMDLINE[1])?)
        .unwrap_or_else(own);
    let (path, cmdline) = (
        tree.resolve(CMDLINE[0])?,
        with_line(&cmdline, either, arguments),
    );
    tree.make_directory(parent(&path), 0o755)?;
    tree.rewrite(&path, cmdline.as_bytes(), Meta::root(0o644))?;

    let wanted = command_line::line(change.base.iter().chain(arguments));
    for entry in entries(boot).await? {
        let Some(path) = entry.path.filter(|path| path.ends_with(".conf")) else {
            continue;
        };
        let (path, text) = (tree.resolve(&path)?, tree.text(&path)?.unwrap_or_default());
        let has = |ours: &[String]| change.has_exactly(&options(&text), ours);
        if !either.into_iter().any(has) {
            // An undo has nothing to take out of such an entry.
            ensure!(
                entry.is_default != Some(true) || arguments == change.before,
                "the options of the default entry, {}, were changed during the trial",
                entry.id
            );
        } else if !has(arguments) {
            write_like(tree, &path, &with_options(&text, &wanted, &[]), &path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_from_every_line_and_written_as_one() {
        let entry = "title A\noptions\troot=/dev/a\n  options b=\"x y\"\nlinux /linux\n";
        assert_eq!(options(entry), ["root=/dev/a", "b=x y"]);
        assert_eq!(
            with_options(entry, &command_line::line(&options(entry)), &["title"]),
            "linux /linux\noptions root=/dev/a \"b=x y\"\n"
        );
    }

    #[test]
    fn only_refit_s_line_of_the_cmdline_changes() {
        let (before, after) = (command_line::words("quiet"), command_line::words("a=1 b"));
        let either = [&before[..], &after];
        let committed = with_line("# Mine.\nro quiet\nquiet", either, &after);
        assert_eq!(committed, "# Mine.\nro quiet\na=1 b\n");
        assert_eq!(with_line(&committed, either, &after), committed);
        assert_eq!(with_line(&committed, either, &[]), "# Mine.\nro quiet\n");
    }
}
