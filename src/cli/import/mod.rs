//! Hosts from an inventory: `sheet` finds the table in a file, `row` reads its rows, and `decide` says what each does.

mod cell;
mod columns;
mod decide;
mod header;
mod quotes;
mod record;
mod row;
mod sheet;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, io::Read};

use anyhow::{Result, anyhow};
use futures::{Stream, StreamExt, stream};
use kube::Client;

use self::row::Row;
pub use self::{decide::Effect, row::Fault};
use crate::{
    api::{host::Host, subject::ObjectKey},
    k8s::error::is_lost_race,
    store::hosts,
};

const WRITES_AT_ONCE: usize = 16;

pub struct Inventory {
    rows: Vec<Row>,
    pub ignored_columns: Vec<String>,
    /// The header's line, if a row above it could be taken for the header.
    pub chosen_header: Option<usize>,
    faults: Vec<Fault>,
}

/// A row that has passed every check, and its Host as it was then.
pub struct CheckedRow {
    pub row: Row,
    pub effect: Effect,
    stored: Option<Host>,
}

impl Inventory {
    pub fn read(input: impl Read) -> Result<Self> {
        let sheet = sheet::read(input)?;
        let (rows, faults) = row::read_all(&sheet);
        Ok(Self { rows, faults, ignored_columns: sheet.ignored_columns, chosen_header: sheet.chosen_header })
    }

    /// Checks every row against the Hosts of the client's namespace, and writes nothing.
    pub async fn check(self, client: &Client) -> Result<Result<Vec<CheckedRow>, Vec<Fault>>> {
        let (namespace, mut faults, mut steps) = (client.default_namespace(), self.faults, Vec::new());
        let stored = hosts::list(client, Some(namespace)).await?.into_iter();
        let mut stored: BTreeMap<String, Host> = stored.map(|host| (host.name().into(), host)).collect();
        for row in self.rows {
            let stored = stored.remove(&row.name);
            match decide::decide(namespace, &row, stored.as_ref()) {
                Ok((effect, _)) => steps.push(CheckedRow { row, effect, stored }),
                Err(message) => faults.push(Fault { line: row.line, message }),
            }
        }
        faults.sort_by_key(|fault| fault.line);
        Ok(if faults.is_empty() { Ok(steps) } else { Err(faults) })
    }
}

/// One outcome for each step, in their order. Nothing more is written once the stream is dropped.
pub fn write<'a>(client: &'a Client, steps: &'a [CheckedRow]) -> impl Stream<Item = Result<Effect>> + 'a {
    stream::iter(steps).map(|step| write_one(client, step)).buffered(WRITES_AT_ONCE)
}

/// A box may join after the check, so a Host that has changed is judged again.
async fn write_one(client: &Client, CheckedRow { row, stored, .. }: &CheckedRow) -> Result<Effect> {
    let key = ObjectKey::new(client.default_namespace(), &row.name);
    let (mut stored, mut tries_left) = (stored.clone(), 20);
    loop {
        let (effect, wanted) = decide::decide(&key.namespace, row, stored.as_ref())
            .map_err(|message| anyhow!("{}", Fault { line: row.line, message }))?;
        if effect == Effect::Unchanged {
            return Ok(effect);
        }
        match hosts::save(client, stored.as_ref(), &wanted).await {
            Err(error) if is_lost_race(&error) && tries_left > 0 => tries_left -= 1,
            saved => return saved.map(|_| effect),
        }
        stored = hosts::get(client, &key).await?;
    }
}
