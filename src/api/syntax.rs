//! Kubernetes' rules for names and labels, and hostgate's for numbers, durations and versions.

use std::time::Duration;

pub const SUBDOMAIN_RULE: &str = "lower-case letters, digits, '-' and '.', each part starting and \
                                  ending with a letter or digit, at most 253 characters";
pub const LABEL_VALUE_RULE: &str =
    "at most 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit";

fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_dns_part(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

pub fn is_namespace(text: &str) -> bool {
    text.len() <= 63 && is_dns_part(text)
}

/// As in Kubernetes, and unlike in DNS, one part may be longer than 63 characters.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_part)
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_."))
}

pub fn is_label_key(text: &str) -> bool {
    let name = match text.split_once('/') {
        Some((prefix, name)) if is_subdomain(prefix) => name,
        Some(_) => return false,
        None => text,
    };
    !name.is_empty() && is_label_value(name)
}

pub fn object_name(text: &str) -> Result<String, String> {
    if is_subdomain(text) { Ok(text.to_owned()) } else { Err(format!("must be {SUBDOMAIN_RULE}")) }
}

pub fn namespace(text: &str) -> Result<String, String> {
    if is_namespace(text) {
        Ok(text.to_owned())
    } else {
        Err("must be a namespace's name: at most 63 lower-case letters, digits and '-'".into())
    }
}

pub fn label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if is_label_key(key) && is_label_value(value) => Ok((key.into(), value.into())),
        _ => Err(format!("must be a Kubernetes label as KEY=VALUE, the value {LABEL_VALUE_RULE}")),
    }
}

pub fn whole_number(text: &str) -> Option<u32> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok()).flatten()
}

/// A duration above zero. The upper bound keeps every sum with the clock in range.
pub fn duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_hours(36_525 * 24);
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| !duration.is_zero() && *duration <= CENTURY)
        .ok_or_else(|| "must be a duration such as 90s, 24h or 365d, above zero and at most 100 years".into())
}

pub fn version(text: &str) -> Result<String, String> {
    match semver::Version::parse(text.strip_prefix('v').unwrap_or(text)) {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err("must be a semantic version such as v1.34.2".into()),
    }
}

/// A version with its `v`, so that two spellings of one are equal.
pub fn with_v(version: &str) -> String {
    format!("v{}", version.trim_start_matches('v'))
}

/// A kubelet need not name its build as its Machine does: `v1.33.4+k0s` is `v1.33.4+k0s.0`.
pub fn is_same_release(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|version| version.trim_start_matches('v').split('+').next());
    a == b
}

/// The major and the minor number.
pub fn minor_release(version: &str) -> Option<(u64, u64)> {
    semver::Version::parse(version.trim_start_matches('v')).ok().map(|it| (it.major, it.minor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subdomains_follow_kubernetes() {
        for good in ["a", "box-1.site.example", &"a".repeat(253)] {
            assert!(is_subdomain(good), "{good}");
        }
        for bad in ["", "A", "a_b", "a.", ".a", "a..b", "-a", "a:b", "a/b", "a\n", &"a".repeat(254)] {
            assert!(!is_subdomain(bad), "{bad}");
        }
    }

    #[test]
    fn durations_need_a_unit_and_a_sane_size() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("365d"), Ok(Duration::from_secs(31_536_000)));
        for bad in ["", "5", "0s", "-1s", "soon", "99999999999d"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
