//! Times that others wrote. Kubernetes and X.509 go up to `9999-12-31T23:59:59Z`, their usual way to say "never",
//! but a `Timestamp` ends a day earlier. Later times read as that end.

use jiff::{Timestamp, civil::Date, tz::Offset};
use serde::{Deserialize, Deserializer, de::Error};

use super::syntax::whole_number;

pub fn from_second(second: i64) -> Timestamp {
    let second = second.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
    Timestamp::from_second(second).unwrap_or_default()
}

/// RFC 3339, with all that Go's parser allows.
pub fn parse(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| seconds(text).map(from_second))
}

/// For what jiff refuses: the last day, an hour of one digit, more than nine decimals, an offset of 60 minutes.
fn seconds(text: &str) -> Option<i64> {
    let (date, rest) = text.split_once(['T', 't'])?;
    let (clock, offset) = rest.split_at(rest.find(['Z', 'z', '+', '-'])?);
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, "0"));
    if fraction.is_empty() || !fraction.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let numbers = |text: &str| {
        text.split(':').map(|part| whole_number(part).map(i64::from)).collect::<Option<Vec<_>>>()
    };
    let [hour @ 0..24, minute @ 0..60, second @ 0..60] = numbers(clock)?[..] else { return None };
    let ahead = match offset.split_at(1) {
        ("Z" | "z", "") => 0,
        (sign @ ("+" | "-"), size) => {
            let [hours @ 0..=24, minutes @ 0..=60] = numbers(size)?[..] else { return None };
            (hours * 3600 + minutes * 60) * if sign == "+" { 1 } else { -1 }
        }
        _ => return None,
    };
    let epoch = Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH).date();
    let midnight = date.parse::<Date>().ok()?.duration_since(epoch).as_secs();
    Some(midnight + hour * 3600 + minute * 60 + second - ahead)
}

/// For `deserialize_with`, so that one such time does not make a whole object unreadable.
pub fn required<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    optional(deserializer)?.ok_or_else(|| D::Error::custom("expected a time"))
}

pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|text| parse(&text).ok_or_else(|| D::Error::custom("expected an RFC 3339 time"))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_that_go_reads_is_read() {
        const END: &str = "9999-12-30T22:00:00Z";
        for (text, expected) in [
            ("2030-01-02T03:04:05.5Z", Some("2030-01-02T03:04:05.5Z")),
            ("9999-12-31T23:59:59Z", Some(END)),
            ("9999-12-31T23:59:59.999999999-08:00", Some(END)),
            ("0000-01-01T00:00:00Z", Some("0000-01-01T00:00:00Z")),
            ("2030-01-02T3:04:05+01:00", Some("2030-01-02T02:04:05Z")),
            ("2030-01-02T03:04:05.0123456789Z", Some("2030-01-02T03:04:05Z")),
            ("2030-01-02T03:04:05-00:60", Some("2030-01-02T04:04:05Z")),
            ("9999-12-31T23:59:59", None),
            ("9999-12-32T00:00:00Z", None),
            ("9999-12-31T24:00:00Z", None),
            ("never", None),
        ] {
            assert_eq!(parse(text).map(|time| time.to_string()).as_deref(), expected, "{text}");
        }
    }
}
