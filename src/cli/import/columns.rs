//! Which column of a header holds what.

use super::{cell::normalized, record::Record};

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Column {
    Name,
    Serial,
    Cluster,
    Labels,
    Tpm,
}

/// Without case, spaces and punctuation.
const HEADINGS: [(Column, &str); 5] = [
    (
        Column::Name,
        "name host hostname hostnames boxname computername devicename machinename nodename servername \
         systemname fqdn hostnamefqdn",
    ),
    (
        Column::Serial,
        "serial serials serialnumber serialnumbers serialno serialnr serialnum serno sernr sn serialnumbersn \
         servicetag servicetags svctag dellservicetag serialservicetag serialnumberservicetag \
         servicetagserialnumber deviceserial deviceserialnumber systemserial systemserialnumber productserial \
         productserialnumber seriennummer seriennr serienummer numérodesérie númerodeserie",
    ),
    (Column::Cluster, "cluster clustername"),
    (Column::Labels, "labels"),
    (Column::Tpm, "tpm tpmid"),
];

impl Column {
    pub fn headed(cell: &str) -> Option<Self> {
        let text = normalized(cell);
        let found = HEADINGS.iter().find(|(_, headings)| headings.split(' ').any(|heading| heading == text));
        found.map(|(column, _)| *column)
    }

    /// Whether the cell is hostgate's own word for the column, and no synonym.
    pub fn is_spelled(self, cell: &str) -> bool {
        cell.eq_ignore_ascii_case(self.into())
    }

    pub fn names_hosts(self) -> bool {
        matches!(self, Self::Name | Self::Serial)
    }
}

/// The columns that are read, and where they are.
#[derive(PartialEq)]
pub struct Columns(Vec<(Column, usize)>);

impl Columns {
    /// A synonym counts only where hostgate's own word is missing, so `serial` names the Hosts beside `Hostname` too.
    pub fn of(header: &Record<'_>) -> Self {
        let own =
            HEADINGS.map(|(column, _)| header.filled().any(|cell| column.is_spelled(cell)).then_some(column));
        let has_own = |column| own.contains(&Some(column));
        let headed =
            header.cells.iter().enumerate().filter_map(|(at, cell)| Some((Column::headed(cell)?, at)));
        let counts = |&(column, at): &(Column, usize)| {
            let is_outranked = has_own(column) || column == Column::Name && has_own(Column::Serial);
            column.is_spelled(header.cell(at)) || !is_outranked
        };
        Self(headed.filter(counts).collect())
    }

    /// The same, less the synonyms that turn out to be something else. `rows` are the first of the table.
    pub fn checked(header: &Record<'_>, rows: &[Record<'_>]) -> Result<Self, String> {
        let mut columns = Self::of(header);
        let is_a_synonym =
            |&(column, at): &(Column, usize)| column == Column::Serial && !column.is_spelled(header.cell(at));
        columns.0.retain(|found| !(is_a_synonym(found) && counts_rows(rows, found.1)));
        if columns.at(Column::Name).is_some() && columns.count(Column::Serial) > 1 {
            columns.0.retain(|found| !is_a_synonym(found));
        }
        if let Some((column, _)) = columns.0.iter().find(|(column, _)| columns.count(*column) > 1) {
            return Err(format!(
                "there are two columns {column}; head the right one `{column}`, and rename or delete the other"
            ));
        }
        if columns.naming().next().is_none() {
            return Err(
                "its serial numbers only count the rows; head the column that names the boxes `name` or \
                        `serial`"
                    .into(),
            );
        }
        Ok(columns)
    }

    pub fn at(&self, wanted: Column) -> Option<usize> {
        self.0.iter().find(|(column, _)| *column == wanted).map(|(_, at)| *at)
    }

    pub fn is_read(&self, position: usize) -> bool {
        self.0.iter().any(|(_, at)| *at == position)
    }

    /// Whether any column is read there, or to the right of it.
    pub fn is_read_from(&self, position: usize) -> bool {
        self.0.iter().any(|(_, at)| *at >= position)
    }

    /// Where the name is, and then the serial number.
    pub fn naming(&self) -> impl Iterator<Item = usize> {
        [Column::Name, Column::Serial].into_iter().filter_map(|column| self.at(column))
    }

    /// The cell that would name this row's Host.
    pub fn id<'a>(&self, row: &'a Record<'_>) -> &'a str {
        self.naming().map(|at| row.cell(at)).find(|cell| !cell.is_empty()).unwrap_or_default()
    }

    fn count(&self, wanted: Column) -> usize {
        self.0.iter().filter(|(column, _)| *column == wanted).count()
    }
}

/// In much of the world, `S/N` and `Serial No.` head the rows' own numbers.
fn counts_rows(rows: &[Record<'_>], at: usize) -> bool {
    let number = |row: &Record<'_>| {
        Some(row.cell(at).trim_end_matches('.')).filter(|text| text.len() <= 3)?.parse::<u16>().ok()
    };
    match rows {
        [] => false,
        [first, rest @ ..] => {
            number(first).is_some_and(|first| first == 1 || rest.first().and_then(number) == Some(first + 1))
        }
    }
}
