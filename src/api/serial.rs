//! The Host's name for a serial number. The agent and `host import` must come to the same one.

use super::{placeholder::is_placeholder, syntax, text::quoted};

/// In lower case, with a dash for each run of spaces and punctuation.
pub fn host_name(serial: &str) -> Result<String, String> {
    let lower = serial.to_ascii_lowercase();
    let words = lower.split(|c: char| c.is_whitespace() || c.is_ascii_punctuation());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if is_placeholder(serial) {
        return Err(format!("the serial number {} is a placeholder", quoted(serial)));
    }
    if !syntax::is_subdomain(&name) {
        return Err(format!(
            "the serial number {} is not ASCII text of at most 253 characters",
            quoted(serial)
        ));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts are stored under these names, so the rule must not change.
    #[test]
    fn a_serial_number_gives_a_stable_name_and_a_placeholder_none() {
        for (serial, name) in [
            ("CZ20410ABC\n", "cz20410abc"),
            ("007123", "007123"),
            ("VMware-56 4d 2a", "vmware-56-4d-2a"),
            ("/7XK1/CN_70.1/", "7xk1-cn-70-1"),
        ] {
            assert_eq!(host_name(serial).as_deref(), Ok(name));
        }
        for serial in ["To Be Filled By O.E.M.", "Default string", "0000-0000", "", " - ", "N/A", "FFFFFFFF"]
        {
            assert!(host_name(serial).unwrap_err().contains("placeholder"), "{serial}");
        }
        for serial in ["Zürich", "a\u{1b}[2J", &"a1".repeat(127)] {
            assert!(host_name(serial).unwrap_err().contains("not ASCII text"), "{serial}");
        }
    }
}
