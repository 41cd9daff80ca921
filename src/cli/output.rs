//! Tables and JSON on stdout, remarks on stderr.

use std::io::{
    Write, {self},
};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use tabwriter::TabWriter;

use crate::api::text::printable;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Style {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Format {
    /// The form of the output
    #[arg(short, long, value_enum, default_value = "text")]
    output: Style,
}

impl Format {
    pub fn render<T: Serialize>(
        &self,
        value: &T,
        as_text: impl FnOnce(&T) -> Result<String>,
    ) -> Result<String> {
        match self.output {
            Style::Text => as_text(value),
            Style::Json => Ok(serde_json::to_string_pretty(value)? + "\n"),
        }
    }
}

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())?)
}

/// One line of a result.
pub fn say(line: &str) -> Result<()> {
    print(&(printable(line, 4000) + "\n"))
}

/// One line that is not part of the result.
pub fn remark(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line, 4000));
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// An empty cell shows as a dash. The first column is the namespace, and is left out unless it is wanted.
pub fn table<const N: usize>(
    heads: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    with_first_column: bool,
) -> Result<String> {
    let mut writer = TabWriter::new(Vec::new()).padding(3);
    for row in [heads.map(String::from)].into_iter().chain(rows) {
        let cells = row.iter().skip(usize::from(!with_first_column));
        let cells: Vec<String> =
            cells.map(|cell| if cell.is_empty() { "-".into() } else { printable(cell, 1200) }).collect();
        writeln!(writer, "{}", cells.join("\t"))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// The distance from now, in the largest unit that leaves two or more of it.
pub fn span(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_secs().abs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn ago(time: Timestamp) -> String {
    format!("{} ago", span(time))
}
