//! What one row asks for.

use std::{collections::BTreeMap, fmt};

use super::{
    cell::{have_one_shape, is_a_ditto, is_a_failed_formula, is_a_footer, is_prose},
    sheet::{Cells, Sheet},
};
use crate::api::{serial, syntax, text::quoted};

/// A spreadsheet keeps this many digits of a number, and writes zeros for the rest.
const DIGITS_KEPT: usize = 15;

#[derive(Debug, PartialEq)]
pub struct Row {
    pub line: usize,
    pub name: String,
    pub cluster: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub tpm: Option<String>,
}

/// What is wrong with one line of the file.
#[derive(Debug, PartialEq)]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

pub fn read_all(sheet: &Sheet) -> (Vec<Row>, Vec<Fault>) {
    let (mut rows, mut faults, mut lines) = (Vec::new(), Vec::new(), BTreeMap::new());
    let mut tpm_lines = BTreeMap::new();
    for cells in &sheet.rows {
        let row = read(cells).and_then(|row| match *lines.entry(row.name.clone()).or_insert(row.line) {
            first if first == row.line => Ok(row),
            first => Err(format!("the name {} is on line {first} too; keep one of them", row.name)),
        });
        // As when a cell was dragged down a column.
        let row =
            row.and_then(|row| match row.tpm.clone().map(|tpm| *tpm_lines.entry(tpm).or_insert(row.line)) {
                Some(first) if first != row.line => {
                    Err(format!("its tpm is on line {first} too; each box has its own"))
                }
                _ => Ok(row),
            });
        match row {
            Ok(row) => rows.push(row),
            Err(message) => faults.push(Fault { line: cells.line, message }),
        }
    }
    (rows, faults)
}

fn read(cells: &Cells) -> Result<Row, String> {
    if cells.overflows {
        return Err(
            "it has more cells than the header; put a cell with several labels in quotation marks".into()
        );
    }
    if cells.is_a_total {
        return Err("it is a total, and no host; delete the row".into());
    }
    let id = if cells.name.is_empty() { ("serial", &cells.serial) } else { ("name", &cells.name) };
    if is_a_footer(id.1) {
        return Err(format!(
            "the {} {} looks like a footer; delete the row if it is no box",
            id.0,
            quoted(id.1)
        ));
    }
    let used = [id, ("cluster", &cells.cluster), ("labels", &cells.labels), ("tpm", &cells.tpm)];
    if let Some((column, text)) = used.into_iter().find(|(_, text)| is_a_ditto(text)) {
        return Err(format!("the {column} {} is a ditto mark; write the value out", quoted(text)));
    }
    let name = match (cells.name.as_str(), cells.serial.as_str()) {
        ("", "") => return Err("it has no name or serial; fill one in, or delete the row".into()),
        ("", serial) if is_reformatted(serial) || is_grouped(serial) => {
            return Err(turned_into_a_number(serial));
        }
        ("", serial) if is_rounded(serial) => {
            return Err(
                turned_into_a_number(serial) + ", or if it does end in zeros, put it in the column name"
            );
        }
        ("", serial) => name_from(serial)?,
        (name, _) if is_reformatted(name) => return Err(turned_into_a_number(name)),
        (name, _) => object_name("name", name)?,
    };
    let cluster = (!cells.cluster.is_empty()).then(|| object_name("cluster", &cells.cluster)).transpose()?;
    Ok(Row { line: cells.line, name, cluster, labels: labels(&cells.labels)?, tpm: tpm_id(&cells.tpm)? })
}

/// Any text would give a name, so what is more than a serial number has to be told here.
fn name_from(serial: &str) -> Result<String, String> {
    let words: Vec<&str> = serial.split([' ', '/']).collect();
    let are_several =
        words.len() > 1 && words.iter().all(|word| word.len() > 4 && have_one_shape(word, words[0]));
    let has_a_separator = ["\n", "\t", ",", ";", "|", ": ", " / "].iter().any(|it| serial.contains(it));
    match serial::host_name(serial) {
        // A footer without a digit counts as a placeholder too.
        Err(why) => Err(why + "; give the row a name, or delete it if it is no box"),
        Ok(_) if is_prose(serial) || is_a_failed_formula(serial) || are_several || has_a_separator => {
            Err(format!(
                "the serial {} does not look like one serial number; correct it, or delete the row if it is no box",
                quoted(serial)
            ))
        }
        Ok(name) => Ok(name),
    }
}

fn object_name(column: &str, text: &str) -> Result<String, String> {
    syntax::object_name(&text.to_ascii_lowercase())
        .map_err(|rule| format!("the {column} {} {rule}", quoted(text)))
}

fn tpm_id(text: &str) -> Result<Option<String>, String> {
    match hex::decode(text) {
        Ok(id) if id.is_empty() || id.len() == 32 => Ok((!id.is_empty()).then(|| hex::encode(id))),
        _ => Err(format!("the tpm {} must be the 64 hex digits that `hostgate tpm-id` prints", quoted(text))),
    }
}

/// `KEY=VALUE`, separated by commas, semicolons or spaces.
fn labels(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut labels = BTreeMap::new();
    let tight = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    for label in tight.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|it| !it.is_empty())
    {
        let (key, value) =
            syntax::label(label).map_err(|rule| format!("the label {} {rule}", quoted(label)))?;
        if labels.insert(key.clone(), value.clone()).is_some_and(|earlier| earlier != value) {
            return Err(format!("the label {key} has two values; keep one"));
        }
    }
    Ok(labels)
}

fn turned_into_a_number(text: &str) -> String {
    format!(
        "{} looks like a serial number that a spreadsheet has turned into a number; format the column as text and \
         enter it again",
        quoted(text)
    )
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// As `4.71123E+11` or `4711.00`. `47E11` is a serial number like any other.
fn is_reformatted(text: &str) -> bool {
    let (number, exponent) = text.split_once(['E', 'e']).map_or((text, None), |(a, b)| (a, Some(b)));
    let (whole, decimals) = number.split_once(['.', ',']).map_or((number, None), |(a, b)| (a, Some(b)));
    let is_number = is_digits(whole) && decimals.is_none_or(is_digits);
    is_number
        && match (exponent, decimals) {
            (Some(exponent), None) => exponent.strip_prefix('+').is_some_and(is_digits),
            (Some(exponent), Some(_)) => is_digits(exponent.trim_start_matches(['+', '-'])),
            (None, decimals) => decimals.is_some_and(|digits| digits.bytes().all(|digit| digit == b'0')),
        }
}

/// As `4,711,230` or `4 711 230.00`.
fn is_grouped(text: &str) -> bool {
    let whole = text.strip_suffix(".00").or(text.strip_suffix(",00")).unwrap_or(text);
    let groups: Vec<&str> = whole.split(|c: char| c.is_whitespace() || ",.'’".contains(c)).collect();
    matches!(&groups[..], [first, rest @ ..]
        if first.len() <= 3 && !rest.is_empty() && rest.iter().all(|group| group.len() == 3))
        && groups.into_iter().all(is_digits)
}

fn is_rounded(text: &str) -> bool {
    is_digits(text)
        && !text.starts_with('0')
        && text.len() > DIGITS_KEPT
        && text.bytes().skip(DIGITS_KEPT).all(|digit| digit == b'0')
}
