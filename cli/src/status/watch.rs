//! `refit status --watch`: redrawn in a terminal, a log of changes in a pipe.

use std::{fmt::Write, time::Duration};

use anyhow::Result;
use console::{Style, Term};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{sleep, timeout};

use super::{Args, Snapshot, view};
use crate::{
    cluster::Patience,
    layout::{self, Layout},
    output::{self, Format},
};

/// A pool's status can change many times a second, and a countdown changes
/// without it, so reading at a steady pace serves better than a watch.
const REFRESH: Duration = Duration::from_millis(500);
/// After this long without an answer, the screen says that it is stale.
const STALE_AFTER: Duration = Duration::from_secs(10);

pub async fn run(client: &Client, args: &Args, mut snapshot: Snapshot) -> Result<()> {
    let (mut screen, mut log) = (Screen::default(), Log::default());
    let mut patience = Patience::default();
    patience.outlasts(&Ok(()));
    loop {
        let layout = Layout::detect();
        match args.output {
            Format::Text if layout.width.is_some() => screen.draw(&snapshot, layout),
            format => log.append(&snapshot, format),
        }?;
        if output::reader_gone() {
            return Ok(());
        }
        sleep(REFRESH).await;
        // An update may reboot the control plane, so an outage only adds a warning.
        match timeout(STALE_AFTER, Snapshot::read(client, args)).await {
            Ok(result) if !patience.outlasts(&result) => snapshot = result?,
            _ => snapshot.warning = Some("the API server does not answer; still trying".to_owned()),
        }
    }
}

/// Draws over its own last frame. It switches no mode of the terminal, so
/// Ctrl-C leaves nothing to put back.
#[derive(Default)]
struct Screen {
    size: Option<(u16, u16)>,
    lines: Vec<String>,
}

impl Screen {
    fn draw(&mut self, snapshot: &Snapshot, layout: Layout) -> Result<()> {
        let size = Term::stdout().size();
        let warning = Layout {
            row_lines: 2,
            ..layout
        };
        let row = |text| warning.row("Warning", &Style::new().yellow().bold(), text);
        let mut lines = snapshot.warning.as_deref().map(row).unwrap_or_default();
        // The cursor rests on a line of its own.
        let height = usize::from(size.0).saturating_sub(lines.len() + 1);
        match &snapshot.node {
            Some(node) => lines.extend(node.lines(layout).into_iter().take(height)),
            None => lines.extend(view::screen(
                &snapshot.pools,
                layout,
                height,
                Timestamp::now(),
            )),
        }

        let mut frame = match self.size.replace(size) {
            // A resized terminal has rewrapped the old frame to an unknown height.
            Some(old) if old != size => "\x1b[H\x1b[J".to_owned(),
            _ if lines == self.lines => return Ok(()),
            _ if self.lines.is_empty() => String::new(),
            _ => format!("\x1b[{}F", self.lines.len()),
        };
        for line in &lines {
            writeln!(frame, "\x1b[2K{line}")?;
        }
        self.lines = lines;
        output::print(&(frame + "\x1b[J"))
    }
}

/// Prints what differs from the time before.
#[derive(Default)]
struct Log {
    entries: Vec<String>,
    warning: Option<String>,
}

impl Log {
    fn append(&mut self, snapshot: &Snapshot, format: Format) -> Result<()> {
        if self.warning != snapshot.warning {
            self.warning.clone_from(&snapshot.warning);
            self.warning
                .iter()
                .for_each(|warning| output::warn(warning));
        }
        let now = Timestamp::now();
        let (stamp, entries) = match format {
            Format::Json => (String::new(), vec![serde_json::to_string(snapshot)? + "\n"]),
            Format::Text => {
                let blocks = snapshot.blocks(Layout::PLAIN, now);
                (
                    format!("{now:.0} "),
                    blocks.iter().map(|b| layout::join(b)).collect(),
                )
            }
        };
        for entry in entries.iter().filter(|entry| !self.entries.contains(entry)) {
            output::print(&format!("{stamp}{entry}"))?;
        }
        self.entries = entries;
        Ok(())
    }
}
