//! What the firmware says of the machine: through DMI on a PC, or the device tree on a board.

use std::fs;

use sysinfo::System;

use crate::api::{hardware::HardwareInfo, serial};

/// Small PCs often have a serial number only on their board.
const SERIALS: [&str; 3] = [
    "/sys/class/dmi/id/product_serial",
    "/sys/class/dmi/id/board_serial",
    "/sys/firmware/devicetree/base/serial-number",
];
const VENDOR: &str = "/sys/class/dmi/id/sys_vendor";
const MODELS: [&str; 2] = ["/sys/class/dmi/id/product_name", "/sys/firmware/devicetree/base/model"];

fn read(path: &str) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    Some(text.trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned())
        .filter(|text| !text.is_empty())
}

/// Only root can read DMI's.
pub fn serial_number() -> Option<String> {
    best_serial(SERIALS.into_iter().filter_map(read), &[read(VENDOR), MODELS.into_iter().find_map(read)])
}

/// The first that is the box's own, or else the first that could name a Host, or else the first of all.
fn best_serial(serials: impl Iterator<Item = String>, vendor_and_model: &[Option<String>]) -> Option<String> {
    let is_shared = |text: &str| {
        text.len() == 1 || vendor_and_model.iter().flatten().any(|shared| shared.eq_ignore_ascii_case(text))
    };
    serials.min_by_key(|text| match serial::host_name(text) {
        Ok(_) if !is_shared(text) => 0,
        Ok(_) => 1,
        Err(_) => 2,
    })
}

pub fn hardware() -> HardwareInfo {
    let texts = [System::host_name().ok(), serial_number(), read(VENDOR), MODELS.into_iter().find_map(read)];
    HardwareInfo::new(texts.each_ref().map(Option::as_deref))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boards_serial_stands_in_for_one_that_every_box_of_the_model_has() {
        for (product, board, expected) in [
            ("CZ2041", "GE4711", "CZ2041"),
            ("Not Present", "GE4711", "GE4711"),
            ("nuc7i5", "GE4711", "GE4711"),
            ("1", "GE4711", "GE4711"),
            ("1", "None", "1"),
            ("Not Present", "0", "Not Present"),
        ] {
            let best =
                best_serial([product, board].map(String::from).into_iter(), &[None, Some("NUC7i5".into())]);
            assert_eq!(best.as_deref(), Some(expected));
        }
    }
}
