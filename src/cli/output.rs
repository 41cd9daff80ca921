//! Tables and JSON on stdout, remarks on stderr.

use std::io::{self, Write};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};
use jiff::Timestamp;
use serde::Serialize;
use tabwriter::TabWriter;

use super::colour;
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
    pub fn is_json(&self) -> bool {
        self.output == Style::Json
    }

    pub fn render<T: Serialize>(
        &self,
        value: &T,
        as_text: impl FnOnce(&T) -> Result<String>,
    ) -> Result<String> {
        match self.output {
            Style::Text => as_text(value),
            Style::Json => json(value),
        }
    }
}

/// JSON lets through characters that a terminal acts on, such as U+009B. Their escapes read as the same text.
pub fn json(value: &impl Serialize) -> Result<String> {
    let mut escaped = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        if c >= '\u{7f}' && c.escape_debug().len() > 1 {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")))
        } else {
            escaped.push(c)
        }
    }
    Ok(escaped + "\n")
}

/// Prints what `json` gives for a list, item by item. After a failure the list is not closed, and so is no JSON.
#[derive(Default)]
pub struct JsonList {
    has_items: bool,
    failure: Option<anyhow::Error>,
}

impl JsonList {
    pub fn print(&mut self, item: &impl Serialize) {
        let before = if std::mem::replace(&mut self.has_items, true) { "," } else { "[" };
        let print_it = || print(&format!("{before}\n  {}", json(item)?.trim_end().replace('\n', "\n  ")));
        self.failure = self.failure.take().or_else(|| print_it().err());
    }

    pub fn finish(self) -> Result<()> {
        self.failure.map_or_else(|| print(if self.has_items { "\n]\n" } else { "[]\n" }), Err)
    }
}

/// Colours are dropped unless stdout is a terminal that wants them.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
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

/// A bar on stderr, if that is a terminal.
pub fn progress(steps: usize) -> ProgressBar {
    ProgressBar::new(steps as u64).with_finish(ProgressFinish::AndClear)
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
    let cell = |(head, text): (&&str, &String)| match (*head, printable(text, 1200)) {
        (_, text) if text.is_empty() => "-".into(),
        ("PHASE" | "REASON" | "STATE", state) => colour::state(&state),
        (_, text) => text,
    };
    let mut writer = TabWriter::new(Vec::new()).padding(3).ansi(true);
    for row in [heads.map(String::from)].into_iter().chain(rows) {
        let cells: Vec<String> =
            heads.iter().zip(&row).skip(usize::from(!with_first_column)).map(cell).collect();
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

pub fn in_or_ago(time: Timestamp) -> String {
    if time > Timestamp::now() { format!("in {}", span(time)) } else { ago(time) }
}

/// One `Label: value` a line. Those without a value are left out.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Result<String> {
    let mut writer = TabWriter::new(Vec::new()).padding(2);
    for (label, value) in fields {
        let Some(value) = value.filter(|value| !value.is_empty()).map(|value| printable(&value, 2000)) else {
            continue;
        };
        writeln!(writer, "{label}:\t{}", if label == "State" { colour::state(&value) } else { value })?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_reads_as_the_same_text_and_holds_nothing_that_a_terminal_acts_on() {
        let text = "Zürich \u{1b}[2J \u{9b}2J \u{7f} \u{202e} \u{e0001}";
        let printed = json(&text).unwrap();
        assert_eq!(printed.trim(), r#""Zürich \u001b[2J \u009b2J \u007f \u202e \udb40\udc01""#);
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), text);
    }
}
