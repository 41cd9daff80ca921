//! What firmware and people write where there is no serial number.

/// All of the text, as its letters and digits in lower case.
const WHOLE: &str = "03000200040005000006000700080009 123490en400015 baseboard blank chassis empty eval iatpass \
                     invalid localhost missing na nil no none null oem pending reserved serial sn sn12345 standard \
                     string system tba tbc tbd todo unavailable undefined unknow unset";
/// Any part of it. Firmware cuts, joins and decorates these in many ways.
const PARTS: &str = "assettag boardserial byoem chassisserial default filledby manufacturer noserial notapplicable \
                     notavailable notdefined notpresent notprovided notset notspecified nullstring placeholder \
                     productconfigid productname serialn sernum systemname systemserial systemversion tobefilled \
                     unknown unspecified";

pub fn is_placeholder(serial: &str) -> bool {
    let text: String = serial.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase();
    let digits = text.chars().filter(char::is_ascii_digit).count();
    // As in `SYS-1234567890`.
    let number = text.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let is_prose = digits == 0 && serial.split_whitespace().count() > 1;
    is_prose
        || WHOLE.split(' ').any(|whole| text == whole)
        || digits < 3 && PARTS.split(' ').any(|part| text.contains(part))
        || ['0', 'f', 'x'].iter().any(|filler| text.chars().all(|c| c == *filler))
        || digits == 0 && text.ends_with("xxxxxx")
        || text.len() >= 5 && is_a_pattern(&text)
        || number.len() >= 8 && number.bytes().all(|digit| digit == b'0')
        || number.len() >= 9 && is_a_pattern(number)
}

/// One character over and over, or counting. A short one may well be a real number.
fn is_a_pattern(text: &str) -> bool {
    let counted = text.trim_end_matches('0');
    let follows = |run: &str| counted.chars().zip(run.chars().cycle()).all(|(found, next)| found == next);
    let runs =
        "0123456789 1234567890 9876543210 0987654321 0123456789abcdef 123456789abcdef 1234567890abcdef";
    text.chars().all(|c| text.starts_with(c)) || counted.len() >= 5 && runs.split(' ').any(follows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_is_known_by_its_words_or_its_shape() {
        let words = "To be filled by OEM|ToBeFilledByO.E.M.|Not Present|NOT_SPECIFIED|SystemSerialNumb|SerNum0|\
                     Type2 - Board Serial Number|Type1ProductConfigId|(null string)|Unknow|No Asset Tag|\
                     Tulip Computers|[Empty]|OEM_Serial_Number|n.a.";
        let shapes = "SYS-1234567890|MB-9876543210|BSN12345678901234567|BSS-0123456789|0123456789ABCDEF|12345|\
                      123456789000|1234567890AB|1111111|NNNNNNN|SN-00000000|SN-XXXXXXXX|0|......|FF-FF|\
                      03000200-0400-0500-0006-000700080009";
        for serial in words.split('|').chain(shapes.split('|')) {
            assert!(is_placeholder(serial), "{serial}");
        }
    }

    #[test]
    fn a_real_serial_number_is_none() {
        let real = "CZ20410ABC|JXKQBRS|ABC1234567|SN123456|S123456X7890123|1111|1234|10000|100000000|000000001|\
                    10000000a3b2c1d0|VMware-56 4d 2a|BOX 1|NA4711|OEM-4711|Serial-No-4711|1234567891";
        for serial in real.split('|') {
            assert!(!is_placeholder(serial), "{serial}");
        }
    }
}
