//! GRUB as Debian and Ubuntu lay it out: the trial in `custom.cfg`, and the
//! default through `/etc/default/grub.d`.

use anyhow::{Context, Result, ensure};
use refit_proto::block::lacks_last_line_break;

use super::{
    Boot, TRIAL_ARGUMENTS, command_line,
    grub_script::{Entry, default_entry, entry_of, quote},
};
use crate::{
    disk::{Meta, Tree, block, parent},
    machine::Machine,
    store::operations::{KernelArguments, Loader},
};

const CUSTOM: &str = "/boot/grub/custom.cfg";
const CONFIG: &str = "/boot/grub/grub.cfg";
const DRAFT: &str = "/boot/grub/grub.cfg.refit";
const DEFAULTS: &str = "/etc/default/grub.d/zz-refit.cfg";
const ID: &str = "refit-trial";
const BEGIN: &[u8] = b"# BEGIN entry that Refit tries once\n";
const END: &[u8] = b"# END entry that Refit tries once\n";

fn entry<'a>(machine: &impl Machine, config: &'a str) -> Result<Entry<'a>> {
    let words = command_line::words(&machine.facts()?.command_line);
    let image = words.iter().find_map(|w| w.strip_prefix("BOOT_IMAGE="));
    default_entry(config, image.unwrap_or_default())
        .with_context(|| format!("the default entry of {CONFIG} boots no Linux; run update-grub"))
}

pub fn base(boot: &Boot<impl Machine>, added: &[String], wanted: &[String]) -> Result<Vec<String>> {
    for argument in wanted {
        ensure!(
            argument != "--" && !argument.contains(|c: char| "'\\".contains(c) || c.is_control()),
            "GRUB cannot pass {argument:?} unchanged; leave out `--`, single quotes and backslashes"
        );
    }
    let config = boot.config(Loader::Debian)?;
    let arguments = entry(boot.machine, &config)?.arguments();
    Ok(command_line::without(arguments, added))
}

fn write_block(tree: Tree, entry: &[u8]) -> Result<()> {
    let path = tree.resolve(CUSTOM)?;
    let old = tree.read(&path)?.unwrap_or_default();
    let [before, _, after] = block::split(&old, BEGIN, END);
    // At the end, the entry shifts no other entry's number.
    let mut new = [before, after].concat();
    if !entry.is_empty() {
        new.extend(lacks_last_line_break(&new).then_some(b'\n'));
        new.extend([BEGIN, entry, END].concat());
    }
    if new.is_empty() {
        tree.delete(&path)
    } else {
        tree.rewrite(&path, &new, Meta::root(0o600))
    }
}

pub fn add_trial(boot: &Boot<impl Machine>, change: &KernelArguments) -> Result<String> {
    let config = boot.config(Loader::Debian)?;
    let new = format!("{} {TRIAL_ARGUMENTS}", quote(&change.after));
    let entry = match &change.kernel {
        None => entry(boot.machine, &config)?,
        Some(release) => entry_of(&config, release)
            .with_context(|| format!("{CONFIG} has no entry for the kernel {release}"))?
            .or_reboot(),
    };
    // After a commit that was interrupted, the default has the new arguments already.
    let committed = change.has_exactly(&entry.arguments(), &change.after);
    let old = if committed {
        &change.after
    } else {
        &change.before
    };
    write_block(boot.tree, entry.copy(ID, old, new.trim()).as_bytes())?;
    Ok(ID.to_owned())
}

pub async fn disarm(boot: &Boot<'_, impl Machine>) -> Result<()> {
    boot.unset_next_entry(Loader::Debian).await?;
    write_block(boot.tree, &[])
}

/// What `grub.cfg` would be now. `update-grub` overwrites it in place, which a power cut can tear.
pub async fn generate(boot: &Boot<'_, impl Machine>) -> Result<String> {
    boot.machine.run("grub-mkconfig", &["-o", DRAFT]).await?;
    let config = boot.tree.text(DRAFT)?.unwrap_or_default();
    boot.tree.delete(&boot.tree.resolve(DRAFT)?)?;
    Ok(config)
}

pub fn install(tree: Tree, config: &str) -> Result<()> {
    tree.rewrite(&tree.resolve(CONFIG)?, config.as_bytes(), Meta::root(0o600))
}

/// Removes what an interrupted [`generate`] or [`install`] has left.
pub fn clean_up(tree: Tree) -> Result<()> {
    tree.unstage(&tree.resolve(CONFIG)?)?;
    tree.delete(&tree.resolve(DRAFT)?)
}

/// Writes a file of `/etc/default/grub.d`, or with `None` removes it.
pub fn write_settings(tree: Tree, path: &str, text: Option<&str>) -> Result<()> {
    let path = tree.resolve(path)?;
    let Some(text) = text else {
        return tree.delete(&path);
    };
    tree.make_directory(parent(&path), 0o755)?;
    tree.rewrite(&path, text.as_bytes(), Meta::root(0o644))
}

/// `grub-mkconfig` sources this file as shell, so the text is one quoted word.
fn defaults(arguments: &[String]) -> String {
    let word = quote(arguments).replace('\'', r"'\''");
    format!(
        "# Written by Refit.\n\
         GRUB_CMDLINE_LINUX_DEFAULT=\"${{GRUB_CMDLINE_LINUX_DEFAULT:-}} \"'{word}'\n"
    )
}

pub fn write_arguments(tree: Tree, arguments: &[String]) -> Result<()> {
    let settings = (!arguments.is_empty()).then(|| defaults(arguments));
    write_settings(tree, DEFAULTS, settings.as_deref())
}

pub async fn set_default(
    boot: &Boot<'_, impl Machine>,
    change: &KernelArguments,
    arguments: &[String],
) -> Result<()> {
    let tree = boot.tree;
    write_arguments(tree, arguments)?;
    // So a grub-mkconfig that always fails, fails the commit and not its undo too.
    let present = entry(boot.machine, &boot.config(Loader::Debian)?)?.arguments();
    if change.has_exactly(&present, arguments) {
        return clean_up(tree);
    }
    let config = generate(boot).await?;
    let found = entry(boot.machine, &config)?.arguments();
    ensure!(
        command_line::contains(&found, arguments),
        "grub-mkconfig ignores {DEFAULTS}; see whether a later file there sets \
         GRUB_CMDLINE_LINUX_DEFAULT"
    );
    install(tree, &config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_shell_reads_the_arguments_as_text() {
        let arguments = ["a=$(false)`false`".to_owned(), "b=\"x y\"".to_owned()];
        let script = format!(
            "GRUB_CMDLINE_LINUX_DEFAULT=quiet\n{}printf %s \"$GRUB_CMDLINE_LINUX_DEFAULT\"",
            defaults(&arguments)
        );
        let mut shell = std::process::Command::new("sh");
        let output = shell.args(["-ec", &script]).output().unwrap();
        assert_eq!(output.stdout, b"quiet 'a=$(false)`false`' 'b=x y'");
    }
}
