//! Finds the table in a file as spreadsheets save it: any of their delimiters, and anything above the header.

use std::{cmp::Reverse, io::Read};

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_BYTES: usize = 8 << 20;
const MAX_ROWS: usize = 20_000;
/// How many rows may come before the header.
const MAX_TITLE_ROWS: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";
const COLUMNS: [&str; 5] = ["name", "serial", "cluster", "labels", "tpm"];

pub struct Sheet {
    /// Without the empty ones.
    pub rows: Vec<Cells>,
    pub ignored_columns: Vec<String>,
}

/// One row, trimmed. A column that the file lacks is empty.
pub struct Cells {
    pub line: usize,
    pub name: String,
    pub serial: String,
    pub cluster: String,
    pub labels: String,
    pub tpm: String,
    /// It has text to the right of the last column.
    pub overflows: bool,
}

struct Record<'a> {
    line: usize,
    cells: Vec<String>,
    raw: &'a str,
}

pub fn read(input: impl Read) -> Result<Sheet> {
    let text = decode(input)?;
    let (delimiter, header) = find_header(&text)?;
    let [name, serial, cluster, labels, tpm] = COLUMNS.map(|column| header.positions(column).next());
    if let Some(column) = COLUMNS.iter().find(|column| header.positions(column).count() > 1) {
        bail!("line {}: there are two columns {column}; rename or delete one", header.line);
    }
    let mut rows = Vec::new();
    for record in records(&text, delimiter).filter(|record| record.line > header.line) {
        // The parser would take all that follows for one cell, and the rows in it would be lost.
        ensure!(!record.has_an_open_quote(), "line {}: a quotation mark is never closed", record.line);
        // A printed list repeats its header on each page.
        if record.cells == header.cells {
            continue;
        }
        ensure!(rows.len() < MAX_ROWS, "it has more than {MAX_ROWS} rows; split it");
        let cell = |at: Option<usize>| at.and_then(|at| record.cells.get(at)).cloned().unwrap_or_default();
        rows.push(Cells {
            line: record.line,
            name: cell(name),
            serial: cell(serial),
            cluster: cell(cluster),
            labels: cell(labels),
            tpm: cell(tpm),
            overflows: record.cells.iter().skip(header.cells.len()).any(|cell| !cell.is_empty()),
        });
    }
    let is_ignored =
        |cell: &String| !cell.is_empty() && !COLUMNS.iter().any(|it| cell.eq_ignore_ascii_case(it));
    Ok(Sheet { rows, ignored_columns: header.cells.into_iter().filter(is_ignored).collect() })
}

/// Names and labels are ASCII, so a byte of another encoding is either refused with its cell or in an ignored one.
fn decode(input: impl Read) -> Result<String> {
    let (mut raw, mut decoded) = (Vec::new(), Vec::new());
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut raw)?;
    ensure!(raw.len() <= MAX_BYTES, "it is larger than {} MiB; split it", MAX_BYTES >> 20);
    DecodeReaderBytesBuilder::new().strip_bom(true).build(&raw[..]).read_to_end(&mut decoded)?;
    Ok(String::from_utf8_lossy(&decoded).replace("\r\n", "\n").replace('\r', "\n"))
}

/// The row that names the most columns, under whichever delimiter; of equals, the first.
fn find_header(text: &str) -> Result<(u8, Record<'_>)> {
    let top =
        |delimiter| records(text, delimiter).take(MAX_TITLE_ROWS + 1).map(move |record| (delimiter, record));
    let names_hosts =
        |record: &Record| record.positions("name").chain(record.positions("serial")).next().is_some();
    let known =
        |record: &Record| COLUMNS.iter().filter(|column| record.positions(column).next().is_some()).count();
    DELIMITERS
        .into_iter()
        .flat_map(top)
        .filter(|(_, record)| names_hosts(record))
        .min_by_key(|(_, record)| (Reverse(known(record)), record.line))
        .context("it has no header with a column name or serial; add one, and save the sheet as CSV")
}

/// Those that have any text.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record<'_>> {
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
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
        Some(Record { line: start.line() as usize + span.len() - raw.len(), cells, raw })
    });
    all.filter(|record| record.cells.iter().any(|cell| !cell.is_empty()))
}

impl Record<'_> {
    fn positions(&self, column: &str) -> impl Iterator<Item = usize> {
        self.cells
            .iter()
            .enumerate()
            .filter(move |(_, cell)| cell.eq_ignore_ascii_case(column))
            .map(|(at, _)| at)
    }

    /// A mark inside a cell, as in `19" rack`, opens nothing, and so the row keeps to one line.
    fn has_an_open_quote(&self) -> bool {
        self.raw.trim_end().contains('\n') && self.raw.matches('"').count() % 2 == 1
    }
}
