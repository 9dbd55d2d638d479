//! The boot loaders and their tools, as far as Refit relies on them. For
//! systemd-boot, a `grubenv` stands in for the EFI variable.

use anyhow::{Result, bail};
use serde_json::json;

use super::configs::write;
use crate::{
    disk::{Meta, Tree, memory::MemoryDisk},
    store::operations::Loader,
};

const ENTRY: &str = "/boot/loader/entries/id-6.1.conf";

fn text(disk: &MemoryDisk, path: &str) -> String {
    String::from_utf8(disk.peek(path).map(|file| file.bytes).unwrap_or_default()).unwrap()
}

fn put(disk: &MemoryDisk, path: &str, text: &str) -> Result<()> {
    write(Tree(disk), path, text, Meta::root(0o600))
}

fn environment(loader: Loader) -> String {
    format!("{}/grubenv", loader.directory())
}

fn generated(disk: &MemoryDisk) -> String {
    let defaults = text(disk, "/etc/default/grub.d/zz-refit.cfg");
    let added = defaults.split('\'').nth(1).unwrap_or_default();
    let settings = text(disk, "/etc/default/grub");
    if !disk
        .snapshot("/boot")
        .keys()
        .any(|path| path.contains("vmlinuz"))
    {
        // As on the recorded nodes of format 1.
        return format!(
            "# next_entry custom.cfg{settings}\nmenuentry 'Linux' {{\nlinux /vmlinuz ro {added}\n}}\n"
        );
    }
    let choice = text(disk, "/etc/default/grub.d/zz-refit-kernel.cfg");
    let default = choice.split('\'').nth(1).unwrap_or("0");
    let mut config = format!("# next_entry custom.cfg{settings}\nset default=\"{default}\"\n");
    let names = disk.snapshot("/boot").into_keys().rev();
    for release in names.filter_map(|path| Some(path.strip_prefix("/boot/vmlinuz-")?.to_owned())) {
        config += &format!(
            "menuentry 'Linux' --id 'gnulinux-{release}-advanced-a' {{\nlinux /vmlinuz-{release} ro {added}\n}}\n"
        );
    }
    config
}

/// `update-grub`.
pub fn update(disk: &MemoryDisk) -> Result<()> {
    put(disk, "/boot/grub/grub.cfg", &generated(disk))
}

pub fn install(disk: &MemoryDisk, loader: Loader) -> Result<()> {
    put(disk, &environment(loader), "")?;
    Tree(disk).make_directory("/etc/default/grub.d", 0o755)?;
    match loader {
        Loader::Debian => update(disk),
        Loader::SystemdBoot => {
            put(disk, "/etc/kernel/cmdline", "ro\n")?;
            put(disk, ENTRY, "linux /vmlinuz\noptions ro\n")
        }
        Loader::Bls => {
            put(disk, "/boot/grub2/grub.cfg", "next_entry blscfg")?;
            put(disk, ENTRY, "linux /vmlinuz\noptions ro\n")
        }
    }
}

fn listed(disk: &MemoryDisk) -> Result<String> {
    let once = text(disk, &environment(Loader::SystemdBoot));
    let default = format!(
        "{}.conf",
        once.strip_prefix("next_entry=").unwrap_or("id-6.1")
    );
    let ids = Tree(disk).list("/boot/loader/entries")?;
    let entries = ids.iter().filter(|id| id.ends_with(".conf")).map(|id| {
        let path = format!("/boot/loader/entries/{id}");
        let is_default = *id == default;
        json!({"id": id, "path": path, "root": "/boot", "linux": "/vmlinuz", "isDefault": is_default})
    });
    Ok(json!(entries.collect::<Vec<_>>()).to_string())
}

pub fn run(disk: &MemoryDisk, loader: Loader, program: &str, arguments: &[&str]) -> Result<String> {
    match (program.replace("grub2", "grub").as_str(), arguments) {
        ("grub-probe", ["--target=fs", _]) => return Ok("ext2\n".into()),
        ("grubby", ["--info=DEFAULT"]) => return Ok("index=0\nid=\"id-6.1\"\n".into()),
        ("bootctl", ["list", _]) => return listed(disk),
        ("bootctl", ["set-oneshot", ""]) => put(disk, &environment(loader), "")?,
        ("bootctl", ["set-oneshot", id]) => {
            let once = format!("next_entry={}", id.trim_end_matches(".conf"));
            put(disk, &environment(loader), &once)?;
        }
        ("grub-probe", _) => {}
        ("grub-reboot", [id]) => put(disk, &environment(loader), &format!("next_entry={id}"))?,
        ("grub-editenv", [file, "unset", "next_entry"]) => put(disk, file, "")?,
        ("grub-mkconfig", ["-o", path]) => put(disk, path, &generated(disk))?,
        ("grubby", [_, remove, add]) => {
            let words = |flag: &str| {
                flag.split_once('=')
                    .unwrap()
                    .1
                    .split_whitespace()
                    .map(String::from)
                    .collect::<Vec<_>>()
            };
            let old = text(disk, ENTRY);
            let kept = old
                .trim_end()
                .split(' ')
                .map(String::from)
                .filter(|word| !words(remove).contains(word));
            put(
                disk,
                ENTRY,
                &(kept.chain(words(add)).collect::<Vec<_>>().join(" ") + "\n"),
            )?;
        }
        _ => bail!("no such program: {program} {arguments:?}"),
    }
    Ok(String::new())
}

/// The command line of the next boot, which uses up a one-shot entry.
pub fn boot(disk: &MemoryDisk, loader: Loader) -> String {
    let once = text(disk, &environment(loader));
    put(disk, &environment(loader), "").unwrap();
    let once = once.strip_prefix("next_entry=");
    if loader != Loader::Debian {
        let entry = once.map_or(ENTRY.into(), |id| format!("/boot/loader/entries/{id}.conf"));
        let entry = text(disk, &entry);
        let line = entry.lines().find_map(|line| line.strip_prefix("options "));
        return format!(
            "BOOT_IMAGE=/vmlinuz {}",
            line.expect("there is nothing to boot")
        );
    }
    let menu = text(
        disk,
        once.map_or("/boot/grub/grub.cfg", |_| "/boot/grub/custom.cfg"),
    );
    let default = menu.split('"').nth(1).filter(|_| once.is_none());
    let from = default.and_then(|id| menu.find(&format!("'{id}'")));
    let mut lines = menu[from.unwrap_or(0)..].lines();
    let line = lines
        .find_map(|line| line.trim().strip_prefix("linux "))
        .expect("GRUB has nothing to boot");
    let image = format!("/boot{}", line.split(' ').next().unwrap());
    // The recorded nodes of format 1 have a kernel with no release, and no file for it.
    let exists = image == "/boot/vmlinuz" || disk.peek(&image).is_some();
    assert!(exists, "GRUB has no {image}");
    format!("BOOT_IMAGE={line}")
}
