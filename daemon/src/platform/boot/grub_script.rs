//! Reading a generated `grub.cfg`, and writing arguments into GRUB's language.

use super::command_line;

/// Commands that would let a one-shot entry leave a trace in later boots.
const STICKY: [&str; 3] = ["savedefault", "recordfail", "initrdfail"];

/// The lines inside one `menuentry`.
pub struct Entry<'a>(Vec<&'a str>);

fn is_linux(line: &str) -> bool {
    let command = line.split_whitespace().next();
    matches!(command, Some("linux" | "linux16" | "linuxefi"))
}

/// GRUB puts its own quotes around a word that has a space.
pub fn quote(arguments: &[String]) -> String {
    let words = arguments.iter().map(|a| command_line::unquoted(a));
    let words = words.map(|word| {
        if command_line::is_plain(&word) {
            word
        } else {
            format!("'{word}'")
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

fn entries(config: &str) -> Vec<Entry<'_>> {
    let (mut entries, mut lines) = (Vec::new(), config.lines().map(str::trim));
    while lines.any(|line| line.starts_with("menuentry ")) {
        entries.push(Entry(lines.by_ref().take_while(|l| *l != "}").collect()));
    }
    entries
}

/// Whether the config has this as its `GRUB_DEFAULT`.
pub fn has_default(config: &str, default: &str) -> bool {
    let setting = format!("set default=\"{default}\"");
    config.lines().any(|line| line.trim() == setting)
}

/// The kernels' releases, in the order of the menu.
pub fn releases(config: &str) -> Vec<&str> {
    entries(config).iter().filter_map(Entry::release).collect()
}

/// The first entry of a kernel, which is not the one for recovery.
pub fn entry_of<'a>(config: &'a str, release: &str) -> Option<Entry<'a>> {
    entries(config)
        .into_iter()
        .find(|entry| entry.release() == Some(release))
}

/// The `GRUB_DEFAULT` that names a kernel's entry, whichever other kernels come and go.
pub fn menu_path(config: &str, release: &str) -> Option<String> {
    let id = |start: &str| config.split('\'').find(|word| word.starts_with(start));
    let entry = id(&format!("gnulinux-{release}-advanced-"))?;
    let path: Vec<_> = id("gnulinux-advanced-")
        .into_iter()
        .chain([entry])
        .collect();
    Some(path.join(">"))
}

/// The entry that boots when nobody chooses: the first, unless the config
/// names another, which is then taken to be that of the running kernel.
pub fn default_entry<'a>(config: &'a str, running_image: &str) -> Option<Entry<'a>> {
    let (entries, first) = (entries(config), has_default(config, "0"));
    let running = |entry: &Entry| entry.image() == Some(running_image);
    let at = entries.iter().position(running).filter(|_| !first);
    let entry = entries.into_iter().nth(at.unwrap_or(0));
    entry.filter(|entry| entry.image().is_some())
}

impl<'a> Entry<'a> {
    fn linux(&self) -> Option<&'a str> {
        self.0.iter().copied().find(|line| is_linux(line))
    }

    fn image(&self) -> Option<&'a str> {
        self.linux()?.split_whitespace().nth(1)
    }

    fn release(&self) -> Option<&'a str> {
        Some(self.image()?.rsplit_once("/vmlinuz-")?.1)
    }

    /// If GRUB cannot load the kernel, it would try this entry for ever, or wait at its menu.
    pub fn or_reboot(mut self) -> Self {
        self.0.extend(["boot", "reboot"]);
        self
    }

    /// GRUB's variables stay as they are written.
    pub fn arguments(&self) -> Vec<String> {
        let words = self.linux().and_then(shlex::split).unwrap_or_default();
        words.into_iter().skip(2).collect()
    }

    /// A copy of this entry, in which `new` takes the place of `old`. It boots
    /// with no password, as nobody is there to type one.
    pub fn copy(&self, id: &str, old: &[String], new: &str) -> String {
        let old = format!(" {} ", quote(old));
        let mut text = format!("menuentry 'Refit trial' --unrestricted --id {id} {{\n");
        for line in self.0.iter().filter(|line| !STICKY.contains(line)) {
            let mut line = (*line).to_owned();
            if is_linux(&line) {
                line.push(' ');
                if let Some(at) = line.rfind(&old) {
                    line.replace_range(at..at + old.len(), " ");
                }
                line.push_str(new);
            }
            text.extend(["\t", &line, "\n"]);
        }
        text + "}\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "set default=\"0\"\n\
        menuentry 'New' --class os {\n\trecordfail\n\tsavedefault\n\tinsmod ext2\n\
        \tlinux\t/boot/new root=UUID=1 ro a=1 'b=x y' $vt_handoff\n\tinitrd\t/boot/initrd\n}\n\
        submenu 'More' {\n\tmenuentry 'Old' {\n\t\tlinux /boot/old ro\n\t}\n}\n";

    #[test]
    fn the_copy_swaps_only_refit_s_arguments() {
        let entry = default_entry(CONFIG, "/boot/old").unwrap();
        let new = quote(&["c=$(x);y".into()]);
        assert_eq!(
            entry.copy("id", &["a=1".into(), "b=\"x y\"".into()], &new),
            "menuentry 'Refit trial' --unrestricted --id id {\n\tinsmod ext2\n\
             \tlinux\t/boot/new root=UUID=1 ro $vt_handoff 'c=$(x);y'\n\tinitrd\t/boot/initrd\n}\n"
        );
    }

    #[test]
    fn a_saved_default_is_the_running_kernel() {
        let config = CONFIG.replace("\"0\"", "\"${saved_entry}\"");
        assert_eq!(
            default_entry(&config, "/boot/old").unwrap().arguments(),
            ["ro"]
        );
    }
}
