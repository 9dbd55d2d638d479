//! The commands and flags of the three programs, from their parsers.

use clap::{Arg, Command};

use super::markdown::{Page, code};

pub fn page() -> Page {
    let mut page = Page::new("Command reference");
    page.paragraph(
        "Each program takes `--help` and `--version`. Exit status: 0 done, 1 refused or failed, \
         2 wrong usage. Results go to standard output; warnings, progress and logs to standard \
         error.",
    );
    for program in [refit::command(), refit_agent::command(), refitd::command()] {
        add(&mut page, 2, program.get_name(), &program);
    }
    page
}

fn add(page: &mut Page, level: usize, name: &str, command: &Command) {
    page.heading(level, &code([name]));
    if let Some(about) = command.get_long_about().or(command.get_about()) {
        page.paragraph(&sentence(about));
    }
    let shown = command.get_arguments().filter(|arg| !arg.is_hide_set());
    page.table(
        ["Argument", "Meaning"],
        shown.map(|arg| [spelling(arg), meaning(arg)]),
    );
    for inner in command
        .get_subcommands()
        .filter(|inner| !inner.is_hide_set())
    {
        add(
            page,
            level + 1,
            &format!("{name} {}", inner.get_name()),
            inner,
        );
    }
}

/// clap drops the final full stop.
fn sentence(text: impl ToString) -> String {
    format!("{}.", text.to_string().trim_end_matches('.'))
}

fn spelling(arg: &Arg) -> String {
    let value = arg
        .get_value_names()
        .and_then(<[_]>::first)
        .map(ToString::to_string);
    let value = value.filter(|_| arg.get_action().takes_values());
    let short = arg.get_short().map(|letter| format!("-{letter}"));
    let long = arg.get_long().map(|word| format!("--{word}"));
    let flags: Vec<_> = short.into_iter().chain(long).collect();
    code([format!("{} {}", flags.join(", "), value.unwrap_or_default()).trim()])
}

fn meaning(arg: &Arg) -> String {
    let mut parts = Vec::from_iter(arg.get_long_help().or(arg.get_help()).map(sentence));
    if arg.get_action().takes_values() {
        let choices = code(
            arg.get_possible_values()
                .iter()
                .map(|value| value.get_name()),
        );
        let default = code(arg.get_default_values().iter().map(|value| value.display()));
        let variable = code(arg.get_env().map(|name| name.display()));
        for (label, values) in [
            ("One of", choices),
            ("Default:", default),
            ("Environment:", variable),
        ] {
            parts.extend((!values.is_empty()).then(|| format!("{label} {values}.")));
        }
    }
    parts.extend(arg.is_required_set().then(|| "Required.".to_owned()));
    parts.join(" ")
}
