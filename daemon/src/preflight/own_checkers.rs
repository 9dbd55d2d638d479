//! Having a program check its own files, on a copy, before any of them is live.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use refit_proto::{
    paths::{UNIT_DIR, is_within},
    plan::unit_of_file,
    text,
};

use super::{Update, early_boot::dry_run};
use crate::{
    disk::{Item, Kind, file_name},
    machine::{COPY, CopyEntry, CopyFiles, CopyRun, Machine},
    platform::systemd::UnitFile,
    view::View,
};

/// A program that reads one file, which includes a directory.
struct Checker {
    program: &'static str,
    flags: [&'static str; 2],
    file: &'static str,
    directory: &'static str,
    /// Words of its failures for what is not in the copy, and may come with the update.
    missing: &'static [&'static str],
}

const CHECKERS: [Checker; 2] = [
    Checker {
        program: "visudo",
        flags: ["-cs", "-f"],
        file: "/etc/sudoers",
        directory: "/etc/sudoers.d",
        missing: &[],
    },
    Checker {
        program: "sshd",
        flags: ["-t", "-f"],
        file: "/etc/ssh/sshd_config",
        directory: "/etc/ssh/sshd_config.d",
        missing: &["no hostkeys", "privilege separation"],
    },
];

/// Lines that name a file, and are no reason for the failure.
const HARMLESS: [&str; 4] = [
    "parsed OK",
    "Deprecated option",
    "Unsupported option",
    "terminating,",
];
/// The beginnings of systemd's remarks that quote only a name, and never a value.
const WITHOUT_VALUES: [&str; 4] = [
    "Unknown key",
    "Unknown section",
    "Missing '='",
    "Assignment outside",
];
const LONGEST: usize = 400;

impl Checker {
    fn reads(&self, path: &str) -> bool {
        path == self.file || is_within(path, self.directory)
    }

    /// The text with its includes of the directory leading to the copy.
    fn redirected(&self, text: &str) -> String {
        let name = file_name(self.directory);
        let line = |line: &str| {
            if line
                .trim_start()
                .trim_start_matches(['#', '@'])
                .to_lowercase()
                .starts_with("include")
            {
                line.replace(self.directory, &format!("{COPY}{}", self.directory))
                    .replace(&format!(" {name}"), &format!(" {COPY}{}", self.directory))
            } else {
                line.to_owned()
            }
        };
        text.split_inclusive('\n').map(line).collect()
    }

    /// What the program says against the files. Lines that quote a file are left out.
    async fn errors(&self, machine: &impl Machine, view: &View<'_>) -> Result<Vec<String>> {
        let included = view.list(self.directory)?.into_iter();
        let included = included.map(|name| format!("{}/{name}", self.directory));
        let mut files = CopyFiles::new();
        for path in included.chain([self.file.to_owned()]) {
            let text = view
                .text(&path)?
                .map(|text| CopyEntry::Text(self.redirected(&text)));
            files.extend(text.map(|text| (path[1..].to_owned(), text)));
        }
        let arguments = self.flags.iter().map(ToString::to_string);
        let run = CopyRun {
            program: self.program,
            arguments: arguments.chain([format!("{COPY}{}", self.file)]).collect(),
            ..CopyRun::default()
        };
        let output = machine.run_on_copy(&files, &run).await?;
        let named = output.printed.lines().filter(|_| !output.succeeded);
        let named = named.filter_map(|line| {
            let line = line
                .trim_start_matches(self.program)
                .trim_start_matches([':', ' ', '>']);
            line.starts_with(&self.file[1..])
                .then(|| format!("/{}", line.trim()))
        });
        let mut errors: Vec<_> = named
            .filter(|line| !HARMLESS.iter().any(|harmless| line.contains(harmless)))
            .collect();
        errors.dedup();
        let last = output.printed.trim().lines().last().unwrap_or("nothing");
        if errors.is_empty()
            && !output.succeeded
            && !self.missing.iter().any(|missing| last.contains(missing))
        {
            errors.push(last.to_owned());
        }
        Ok(errors)
    }

    /// An error that the node has already does not count.
    async fn check(&self, machine: &impl Machine, after: &View<'_>) -> Result<()> {
        let mut errors = self.errors(machine, after).await?;
        if !errors.is_empty() {
            let already = self.errors(machine, &View::live(after.store)).await?;
            errors.retain(|error| !already.contains(error));
        }
        if !errors.is_empty() {
            let (program, [flag, _]) = (self.program, self.flags);
            let errors = text::excerpt(&errors.join("; "), LONGEST);
            bail!("`{program} {flag}` finds an error; correct the file. It says: {errors}");
        }
        Ok(())
    }
}

/// Fails for the files that their own program refuses.
pub async fn check_files<M: Machine>(machine: &M, update: &Update<'_, M>) -> Result<()> {
    for checker in &CHECKERS {
        if update.edits.iter().any(|edit| checker.reads(&edit.path))
            && machine.has_program(checker.program)
        {
            checker.check(machine, update.after).await?;
        }
    }
    Ok(())
}

/// Fails for a unit that systemd cannot load, and returns a note for what systemd would ignore.
pub async fn check_units<M: Machine>(machine: &M, update: &Update<'_, M>) -> Result<Vec<String>> {
    let (view, after, edits) = (update.desired, update.after, update.edits);
    let mut units = BTreeSet::new();
    for edit in edits.iter().filter(|edit| edit.after.contents().is_some()) {
        // What is put back is the node's own.
        if let Some(unit) = unit_of_file(&edit.path).filter(|_| view.wants.contains_key(&edit.path))
            && UnitFile::find(after, &unit)?.is_some()
        {
            units.insert(unit);
        }
    }
    if units.is_empty() || !machine.has_program("systemd-analyze") {
        return Ok(Vec::new());
    }
    let units: Vec<_> = units.iter().map(|unit| &**unit).collect();
    let printed = match dry_run::verify(machine, after, &units).await {
        Ok(printed) => printed,
        Err(error) => return Ok(vec![format!("the units were not checked: {error:#}")]),
    };
    let will_exist = |path: &str| {
        after.resolve(path).is_ok_and(|path| {
            after.packaged.get(&path).is_some_and(Item::is_attributes)
                || matches!(after.kind(&path), Ok(Some(Kind::File)))
        })
    };
    let mut edited = BTreeMap::new();
    for edit in edits.iter().filter(|edit| edit.after.contents().is_some()) {
        if let Some(file) = edit.path.strip_prefix(&format!("{UNIT_DIR}/")) {
            edited.extend(after.text(&edit.path)?.map(|text| (file, text)));
        }
    }
    let mut notes = Vec::new();
    for unit in units {
        let remarks = remarks(&printed, unit, &edited, will_exist);
        if printed.contains(&format!("{unit} has a bad unit file setting")) {
            bail!(
                "systemd cannot load the unit {unit}; correct it. It says: {}",
                text::quoted(&remarks)
            );
        }
        notes.extend(
            (!remarks.is_empty())
                .then(|| format!("systemd-analyze verify says: {}", text::quoted(&remarks))),
        );
    }
    Ok(notes)
}

/// The lines about a unit and its edited files, without the values that they quote.
fn remarks(
    printed: &str,
    unit: &str,
    edited: &BTreeMap<&str, String>,
    will_exist: impl Fn(&str) -> bool,
) -> String {
    let mut found = Vec::new();
    for line in printed.lines() {
        let Some((place, rest)) = line.split_once(':') else {
            continue;
        };
        let text = edited.get(place);
        let is_about_unit = if rest.starts_with(' ') {
            place == unit
        } else {
            place.starts_with(unit) && text.is_some()
        };
        let command = rest
            .strip_prefix(" Command ")
            .and_then(|rest| rest.split(" is not executable").next());
        let places = |program: &str| {
            [
                program.to_owned(),
                format!("/usr/local/bin/{program}"),
                format!("/usr/local/sbin/{program}"),
            ]
        };
        let is_to_come =
            command.is_some_and(|program| places(program).iter().any(|path| will_exist(path)));
        let line = match rest.split_once(": ").filter(|_| !rest.starts_with(' ')) {
            Some((number, remark))
                if !WITHOUT_VALUES.iter().any(|start| remark.starts_with(start)) =>
            {
                let key = text.and_then(|text| key_at(text, number));
                let what = key.map_or("this line".into(), |key| format!("the value of {key}="));
                format!("{place}:{number}: systemd cannot use {what}; see `man systemd.directives`")
            }
            _ => line.to_owned(),
        };
        if is_about_unit
            && !is_to_come
            && !rest.contains("Failed to create")
            && !found.contains(&line)
        {
            found.push(line);
        }
    }
    text::truncate(&found.join("; "), LONGEST)
}

fn key_at<'a>(text: &'a str, line_number: &str) -> Option<&'a str> {
    let index = line_number.parse::<usize>().ok()?.checked_sub(1)?;
    let (key, _) = text.lines().nth(index)?.split_once('=')?;
    Some(key.trim()).filter(|key| key.chars().all(char::is_alphanumeric))
}

#[cfg(test)]
mod tests {
    #[test]
    fn remarks_quote_no_value() {
        let printed = "a.service:2: Failed to resolve specifiers in P=secret%z, ignoring: Invalid slot\n\
            a.service:3: Unknown key 'Restrt' in section [Service], ignoring.\n\
            b.service:4: Unknown key 'B' in section [Service], ignoring.";
        assert_eq!(
            super::remarks(
                printed,
                "a.service",
                &[("a.service", "[Service]\nEnvironment=P=secret%z".into())].into(),
                |_| false
            ),
            "a.service:2: systemd cannot use the value of Environment=; see `man systemd.directives`; \
             a.service:3: Unknown key 'Restrt' in section [Service], ignoring."
        );
    }
}
