//! Tells the header from a title above it, and from the rows below.
//!
//! A title's field such as `Name,North depot` reads like a header. So a later header takes the place of an earlier
//! one, but only if no box stands between them.

use std::cmp::Reverse;

use super::{
    cell::{has_a_digit, is_a_common_heading, is_numbered, looks_like_a_box, normalized},
    columns::{Column, Columns},
    record::{Record, records},
};
use crate::api::syntax;

/// How many rows may come before the header.
const MAX_TITLE_ROWS: usize = 50;
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

pub struct Header<'a> {
    pub record: &'a Record<'a>,
    columns: Columns,
    /// How many cells head a column that hostgate knows, and how many of those by its own word.
    known: usize,
    spelled: usize,
    pub width: usize,
    /// It could be a label and its value, as `Name,North depot`.
    is_a_field: bool,
}

struct Candidate<'a> {
    header: Header<'a>,
    place: usize,
    below: &'a [Record<'a>],
}

/// The delimiter, and the header's place among the records.
pub fn find(text: &str) -> Option<(char, usize)> {
    // One row more, to see what is below the last.
    let tops = DELIMITERS.map(|delimiter| Vec::from_iter(records(text, delimiter).take(MAX_TITLE_ROWS + 2)));
    let mut candidates = Vec::new();
    for top in &tops {
        let rows = top.iter().enumerate().take(MAX_TITLE_ROWS + 1);
        let all =
            rows.map(|(place, row)| Candidate { header: Header::new(row), place, below: &top[place + 1..] });
        candidates.extend(all.filter(|it| it.header.names_hosts()));
    }
    // For each line, the delimiter that finds the most columns.
    candidates.sort_by_key(|it| (it.header.record.line, Reverse(it.header.known)));
    candidates.dedup_by_key(|it| it.header.record.line);
    let chosen = candidates.into_iter().reduce(|earlier, later| {
        let between =
            &earlier.below[..earlier.below.partition_point(|row| row.line < later.header.record.line)];
        if earlier.header.is_a_title_of(&later.header, between, later.below.first()) {
            later
        } else {
            earlier
        }
    })?;
    Some((chosen.header.record.delimiter, chosen.place))
}

fn is_a_heading(cell: &str) -> bool {
    Column::headed(cell).is_some() || is_a_common_heading(cell)
}

/// Of a name or serial. Boxes could be called `host` or `sn`.
fn is_plainly_a_heading(cell: &str) -> bool {
    Column::headed(cell).is_some_and(Column::names_hosts) && !["host", "sn"].contains(&cell)
}

impl<'a> Header<'a> {
    pub fn new(record: &'a Record<'a>) -> Self {
        let headed = || record.filled().filter_map(|cell| Some((Column::headed(cell)?, cell)));
        Self {
            record,
            columns: Columns::of(record),
            known: headed().count(),
            spelled: headed().filter(|(column, cell)| column.is_spelled(cell)).count(),
            width: record.width(),
            is_a_field: matches!(Vec::from_iter(record.filled())[..], [_, value] if !is_a_heading(value)),
        }
    }

    /// Whether a row below this header is a header too, of any kind. `next` is the row after it.
    pub fn is_another_header(&self, row: &Record<'_>, next: Option<&Record<'_>>) -> bool {
        let id = self.columns.id(row);
        if is_numbered(id) {
            return false;
        }
        if is_plainly_a_heading(id) {
            return true;
        }
        // Otherwise one word is not enough: `server` can be a hostname, and `Serial` a kind of console.
        let other = Header::new(row);
        let is_lower_case = id.starts_with(char::is_lowercase);
        let is_wider = row.width() > self.width;
        if other.names_hosts() {
            let has_a_heading_for_a_name =
                is_a_heading(id) && row.filled().filter(|it| is_a_heading(it)).count() >= 2;
            let is_no_box = !is_lower_case && (other.known >= 2 || self.is_a_field || is_wider);
            return has_a_heading_for_a_name
                || is_no_box
                || other.heads_a_box(next) && Column::headed(id).is_none();
        }
        // A header with no column that hostgate knows.
        if is_lower_case || row.filled().any(is_numbered) {
            return false;
        }
        if self.is_a_field {
            is_a_heading(id) || is_wider || other.width > 1 && self.heads_a_box(next)
        } else {
            row.filled().all(is_a_heading) && row.filled().count() > 1
        }
    }

    /// Whether a row heads a group of boxes, as `Bergen` does, alone above a full row.
    pub fn is_a_subheading(&self, row: &Record<'_>, next: Option<&Record<'_>>) -> bool {
        let id = self.columns.id(row);
        id.starts_with(char::is_uppercase)
            && !has_a_digit(id)
            && row.filled().count() == 1
            && self.heads_a_box(next)
            && next.is_some_and(|next| next.filled().count() > 1)
    }

    /// With a box below it, it is no field of a title.
    pub fn note_row(&mut self, row: &Record<'_>) {
        self.is_a_field &= !is_numbered(self.columns.id(row));
    }

    /// Whether a row is this header again, as on each page of a printed list.
    pub fn is_repeated_by(&self, row: &Record<'_>) -> bool {
        let is_the_same = |at| normalized(row.cell(at)) == normalized(self.record.cell(at));
        if !self.columns.naming().all(|at| Column::headed(row.cell(at)).is_some()) {
            return false;
        }
        Columns::of(row) == self.columns
            && (self.known >= 2
                || is_plainly_a_heading(self.columns.id(row))
                || self.columns.naming().all(is_the_same))
    }

    /// Whether this row belongs to a title above `later`, and so do those `between`.
    fn is_a_title_of(&self, later: &Self, between: &[Record<'_>], next: Option<&Record<'_>>) -> bool {
        if later.spelled < 2 && !self.is_another_header(later.record, next) {
            return false;
        }
        if (later.spelled, later.known) > (self.spelled, self.known) {
            // A table that only gains a column further down keeps its name where it was.
            let naming_column = |row: &Record<'_>| Column::headed(self.columns.id(row));
            let is_likely_a_title =
                self.is_a_field && naming_column(later.record) != naming_column(self.record);
            let is_a_box = |row: &Record<'_>| {
                let id = self.columns.id(row);
                if is_likely_a_title {
                    is_numbered(id) && row.width() >= self.width
                } else {
                    looks_like_a_box(id)
                }
            };
            return !between.iter().any(is_a_box);
        }
        // With as little for it as for this one, nothing in between may be lost that could name a Host.
        let could_be_a_box = |id: &str| is_numbered(id) || syntax::is_subdomain(&id.to_ascii_lowercase());
        let mut ids = between.iter().map(|row| self.columns.id(row)).filter(|id| !is_a_heading(id));
        let id = self.columns.id(later.record);
        later.known >= self.known
            && !ids.any(could_be_a_box)
            && (is_a_heading(id) || self.is_a_field && !looks_like_a_box(id) && later.heads_a_box(next))
    }

    pub fn names_hosts(&self) -> bool {
        self.columns.naming().next().is_some()
    }

    fn heads_a_box(&self, next: Option<&Record<'_>>) -> bool {
        next.is_some_and(|row| is_numbered(self.columns.id(row)))
    }
}
