//! Finds the table in a file as spreadsheets save it: any of their delimiters, and anything above the header.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    cell::{have_one_shape, is_a_total, is_numbered},
    columns::{Column, Columns},
    header::{self, Header},
    quotes,
    record::{Record, records},
};

const MAX_BYTES: usize = 8 << 20;
const MAX_ROWS: usize = 20_000;

pub struct Sheet {
    /// Without the empty ones.
    pub rows: Vec<Cells>,
    pub ignored_columns: Vec<String>,
    /// The header's line, if a row above it could be taken for the header.
    pub chosen_header: Option<usize>,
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
    /// It sums up the rows above.
    pub is_a_total: bool,
}

pub fn read(input: impl Read) -> Result<Sheet> {
    let text = decode(input)?;
    let (delimiter, place) = header::find(&text)
        .context("it has no header with a column name or serial; add one, and save the sheet as CSV")?;
    let top = Vec::from_iter(records(&text, delimiter).take(place + 3));
    let (title, first_rows) = (&top[..place], &top[place + 1..]);
    let mut header = Header::new(&top[place]);
    let width = header.width;
    let header_line = header.record.line;
    let columns =
        Columns::checked(header.record, first_rows).map_err(|why| anyhow!("line {header_line}: {why}"))?;
    let check_quotes = |record: &Record<'_>| {
        quotes::check(record, &columns, width).map_err(|why| anyhow!("line {}: {why}", record.line))
    };
    top[..=place].iter().try_for_each(check_quotes)?;
    if let Some((above, below)) = title.last().zip(first_rows.first()) {
        // As after sorting the whole sheet.
        let is_a_box = is_numbered(columns.id(above))
            && have_one_shape(columns.id(above), columns.id(below))
            && above.width() == below.width();
        ensure!(
            !is_a_box,
            "line {}: it looks like a box, but is above the header; move it below",
            above.line
        );
    }

    let (mut rows, mut below) = (Vec::<Cells>::new(), records(&text, delimiter).skip(place + 1).peekable());
    while let Some(record) = below.next() {
        check_quotes(&record)?;
        // A printed list repeats its title and header on each page.
        let is_of_the_title = title.iter().any(|row| row.cells == record.cells);
        if is_of_the_title && !is_numbered(columns.id(&record)) || header.is_repeated_by(&record) {
            continue;
        }
        if header.is_another_header(&record, below.peek()) {
            bail!(
                "line {}: it looks like a header, and so does line {header_line}; keep one header, with a column \
                 name or serial, and delete any title or second table",
                record.line
            );
        }
        ensure!(
            !header.is_a_subheading(&record, below.peek()),
            "line {}: it looks like a subheading; delete the row, or if it is a box, write it in lower case",
            record.line
        );
        header.note_row(&record);
        ensure!(rows.len() < MAX_ROWS, "it has more than {MAX_ROWS} rows; split it");
        let cell = |column| columns.at(column).map_or("", |at| record.cell(at)).to_owned();
        rows.push(Cells {
            line: record.line,
            name: cell(Column::Name),
            serial: cell(Column::Serial),
            cluster: cell(Column::Cluster),
            labels: cell(Column::Labels),
            tpm: cell(Column::Tpm),
            overflows: record.width() > header.record.cells.len(),
            is_a_total: sums_up(&record, columns.id(&record), &rows),
        });
    }
    let headings = header.record.cells.iter().enumerate();
    let ignored = headings.filter(|(at, cell)| !cell.is_empty() && !columns.is_read(*at));
    Ok(Sheet {
        rows,
        ignored_columns: ignored.map(|(_, cell)| cell.clone()).collect(),
        chosen_header: title.iter().any(|row| Header::new(row).names_hosts()).then_some(header_line),
    })
}

/// The word stands where a box would, or a count does: beside that word, or alone below boxes that are no numbers.
fn sums_up(record: &Record<'_>, id: &str, above: &[Cells]) -> bool {
    let Ok(count) = id.parse::<usize>() else { return is_a_total(id) };
    let is_no_number = |row: &Cells| [&row.name, &row.serial].iter().all(|id| id.parse::<usize>().is_err());
    record.filled().flat_map(str::split_whitespace).next().is_some_and(is_a_total)
        || count == above.len() && above.last().is_some_and(is_no_number)
}

/// Names and labels are ASCII, so a byte of another encoding is either refused with its cell or in an ignored one.
fn decode(input: impl Read) -> Result<String> {
    let (mut raw, mut decoded) = (Vec::new(), Vec::new());
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut raw)?;
    ensure!(raw.len() <= MAX_BYTES, "it is larger than {} MiB; split it", MAX_BYTES >> 20);
    DecodeReaderBytesBuilder::new().strip_bom(true).build(&raw[..]).read_to_end(&mut decoded)?;
    Ok(String::from_utf8_lossy(&decoded).replace("\r\n", "\n").replace('\r', "\n"))
}
