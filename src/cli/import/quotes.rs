//! Finds quotation marks that were not meant to quote: ditto marks, inch marks and slips of the hand.
//!
//! The csv crate takes all up to the next mark for one cell, and cannot be asked whether it did. Rows in that cell
//! would be lost, and the cells after it shifted.

use super::{
    cell::{has_a_digit, have_one_shape, looks_like_a_box},
    columns::Columns,
    record::Record,
};

/// `width` is the header's.
pub fn check(record: &Record<'_>, columns: &Columns, width: usize) -> Result<(), String> {
    let delimiter = record.delimiter;
    let (mut rest, mut at) = (record.raw.trim_end_matches('\n'), 0);
    let hidden_width = widest_hidden_row(record, columns);
    loop {
        if let Some(opened) = rest.strip_prefix('"') {
            let Some(end) = closing_mark(opened) else {
                let is_harmless = !opened.contains([delimiter, '\n']) && !columns.is_read(at);
                return if is_harmless { Ok(()) } else { Err(advice("is never closed")) };
            };
            let (text, after) = (&opened[..end], &opened[end + 1..]);
            let is_closed_in_mid_cell = !after.split(delimiter).next().unwrap_or_default().trim().is_empty();
            let opens_alone = text.trim_start_matches(' ').starts_with([delimiter, '\n']);
            let closes_alone = text.trim_end_matches(' ').ends_with([delimiter, '\n']);
            let are_dittos = opens_alone && closes_alone && text.contains(delimiter);
            let is_stray = is_closed_in_mid_cell || are_dittos;
            if text.contains('\n') {
                let least_width = if opens_alone || closes_alone { 2 } else { width.max(2) };
                if is_stray || hidden_width >= least_width {
                    return Err(advice("takes the rows below it into one cell"));
                }
            } else if is_stray
                && text.contains(delimiter)
                && record.cells.len() < width
                && columns.is_read_from(at)
            {
                return Err(advice("takes the cells beside it into one"));
            }
            rest = after;
        }
        let Some((_, next)) = rest.split_once(delimiter) else { return Ok(()) };
        rest = next;
        at += 1;
    }
}

fn advice(fault: &str) -> String {
    format!("a quotation mark {fault}; delete it, or if it is a ditto mark, write the value out")
}

/// Two marks in a row stand for one.
fn closing_mark(text: &str) -> Option<usize> {
    let mut marks = text.match_indices('"').map(|(at, _)| at).peekable();
    loop {
        let at = marks.next()?;
        if marks.next_if_eq(&(at + 1)).is_none() {
            return Some(at);
        }
    }
}

/// The most cells in any of the record's lines that, read without quoting, is the row of another box.
fn widest_hidden_row(record: &Record<'_>, columns: &Columns) -> usize {
    let own = columns.id(record);
    let width_as_a_row = |line: &str| {
        let cells = Vec::from_iter(line.split(record.delimiter));
        // An address or a note has a space after its commas.
        if cells.get(1).is_none_or(|second| second.starts_with(' ')) {
            return None;
        }
        let mut ids = columns.naming().filter_map(|at| Some(cells.get(at)?.trim().trim_matches('"')));
        let id = ids.find(|id| !id.is_empty()).filter(|id| *id != own && !id.contains('='))?;
        if have_one_shape(id, own) && !line.contains(&format!("{id}\"")) {
            // That is evidence enough, however short the row.
            return Some(usize::MAX);
        }
        (looks_like_a_box(id) && has_a_digit(id) == has_a_digit(own)).then_some(cells.len())
    };
    record.raw.lines().filter_map(width_as_a_row).max().unwrap_or(0)
}
