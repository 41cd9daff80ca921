//! The rows of a CSV text, each with its line.

use csv::{ReaderBuilder, StringRecord};

pub struct Record<'a> {
    pub line: usize,
    pub delimiter: char,
    /// Trimmed.
    pub cells: Vec<String>,
    /// As it is in the file.
    pub raw: &'a str,
}

/// Those that have any text.
pub fn records(text: &str, delimiter: char) -> impl Iterator<Item = Record<'_>> {
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter as u8)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut record = StringRecord::new();
    let all = std::iter::from_fn(move || {
        let start = reader.position().clone();
        // Text in memory, with rows of any length, cannot fail to be read.
        reader.read_record(&mut record).ok().filter(|has_more| *has_more)?;
        let span = text.get(start.byte() as usize..reader.position().byte() as usize)?;
        let raw = span.trim_start_matches('\n');
        let cells = record.iter().map(|cell| cell.trim().to_owned()).collect();
        Some(Record { line: start.line() as usize + span.len() - raw.len(), delimiter, cells, raw })
    });
    all.filter(|record| record.filled().next().is_some())
}

impl Record<'_> {
    /// Empty if there is none.
    pub fn cell(&self, at: usize) -> &str {
        self.cells.get(at).map_or("", String::as_str)
    }

    /// The cells that have text.
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !cell.is_empty())
    }

    /// Up to the last cell that has text.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}
