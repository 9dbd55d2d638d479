//! A page of headings, paragraphs and tables.

use std::fmt;

pub struct Page(String);

impl Page {
    pub fn new(title: &str) -> Self {
        Self(format!("# {title}\n"))
    }

    pub fn heading(&mut self, level: usize, title: &str) {
        self.paragraph(&format!("{} {title}", "#".repeat(level)));
    }

    pub fn paragraph(&mut self, text: &str) {
        self.0 += &format!("\n{text}\n");
    }

    /// Writes nothing if there are no rows.
    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let line = |cells: [String; N]| {
            let cells = cells.map(|cell| cell.replace('|', "\\|").replace('\n', " "));
            format!("| {} |\n", cells.join(" | "))
        };
        let body: String = rows.into_iter().map(line).collect();
        if !body.is_empty() {
            let (header, rule) = (line(header.map(str::to_owned)), "|---".repeat(N));
            self.0 += &format!("\n{header}{rule}|\n{body}");
        }
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Each item as code, separated by commas.
pub fn code<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| format!("`{item}`")).collect();
    items.join(", ")
}
