//! GRUB as Debian and Ubuntu lay it out: the trial in `custom.cfg`, and the
//! default through `/etc/default/grub.d`.

use anyhow::{Context, Result, ensure};

use super::{
    Boot, TRIAL_ARGUMENTS, command_line,
    grub_script::{Entry, default_entry, quote},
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
        new.extend(
            new.last()
                .is_some_and(|last| *last != b'\n')
                .then_some(b'\n'),
        );
        new.extend([BEGIN, entry, END].concat());
    }
    match new.is_empty() {
        true => tree.delete(&path),
        false => tree.rewrite(&path, &new, Meta::root(0o600)),
    }
}

pub fn add_trial(boot: &Boot<impl Machine>, change: &KernelArguments) -> Result<String> {
    let config = boot.config(Loader::Debian)?;
    let new = format!("{} {TRIAL_ARGUMENTS}", quote(&change.after));
    let entry = entry(boot.machine, &config)?;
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

pub fn remove_trial(tree: Tree) -> Result<()> {
    write_block(tree, &[])
}

/// `grub-mkconfig` sources this file as shell, so the text is one quoted word.
fn defaults(arguments: &[String]) -> String {
    let word = quote(arguments).replace('\'', r"'\''");
    format!(
        "# Written by Refit.\n\
         GRUB_CMDLINE_LINUX_DEFAULT=\"${{GRUB_CMDLINE_LINUX_DEFAULT:-}} \"'{word}'\n"
    )
}

/// `update-grub` overwrites `grub.cfg` in place, which a power cut can tear.
pub async fn set_default(
    boot: &Boot<'_, impl Machine>,
    change: &KernelArguments,
    arguments: &[String],
) -> Result<()> {
    let tree = boot.tree;
    let (path, draft) = (tree.resolve(DEFAULTS)?, tree.resolve(DRAFT)?);
    if arguments.is_empty() {
        tree.delete(&path)?;
    } else {
        tree.make_directory(parent(&path), 0o755)?;
        tree.rewrite(&path, defaults(arguments).as_bytes(), Meta::root(0o644))?;
    }
    // So a grub-mkconfig that always fails, fails the commit and not its undo too.
    let present = entry(boot.machine, &boot.config(Loader::Debian)?)?.arguments();
    if change.has_exactly(&present, arguments) {
        tree.unstage(&tree.resolve(CONFIG)?)?;
        return tree.delete(&draft);
    }
    boot.machine.run("grub-mkconfig", &["-o", DRAFT]).await?;
    let config = tree.read(&draft)?.unwrap_or_default();
    tree.delete(&draft)?;
    let found = entry(boot.machine, &String::from_utf8_lossy(&config))?.arguments();
    ensure!(
        command_line::contains(&found, arguments),
        "grub-mkconfig ignores {DEFAULTS}; see whether a later file there sets \
         GRUB_CMDLINE_LINUX_DEFAULT"
    );
    tree.rewrite(&tree.resolve(CONFIG)?, &config, Meta::root(0o600))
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
