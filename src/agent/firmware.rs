//! What the firmware says of the machine: through DMI on a PC, or the device tree on a board.

use std::fs;

use sysinfo::System;

use crate::api::{nameplate::Nameplate, serial};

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

/// The first that could name a Host, or else the first of all. Only root can read DMI's.
pub fn serial_number() -> Option<String> {
    SERIALS.into_iter().filter_map(read).min_by_key(|text| serial::host_name(text).is_err())
}

pub fn nameplate() -> Nameplate {
    let texts = [System::host_name().ok(), serial_number(), read(VENDOR), MODELS.into_iter().find_map(read)];
    Nameplate::new(texts.each_ref().map(Option::as_deref))
}
