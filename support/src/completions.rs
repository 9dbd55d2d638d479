//! Shell completion scripts.

pub use clap_complete::Shell;

/// The script for a program's command line.
pub fn script(shell: Shell, mut command: clap::Command) -> String {
    // The generator panics when a write fails, so it gets a buffer.
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
