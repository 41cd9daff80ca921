//! Label selectors in kubectl's syntax.

use std::{collections::BTreeMap, iter::Peekable, str::FromStr};

use super::{syntax, text::quoted};

pub const MAX_LENGTH: usize = 4096;
const PUNCTUATION: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];

/// Selects the objects that meet every requirement, so the empty selector selects all.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = labels.get(key);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(set) => value.is_some_and(|value| set.contains(value)),
                Test::NotIn(set) => !value.is_some_and(|value| set.contains(value)),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    /// The keys that a match must have, each with the values that it may have; none stands for any.
    pub fn required_labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().filter_map(|(key, test)| match test {
            Test::In(set) => Some((key.as_str(), set.as_slice())),
            Test::Exists | Test::Above(_) | Test::Below(_) => Some((key.as_str(), &[][..])),
            Test::Absent | Test::NotIn(_) => None,
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("must be at most {MAX_LENGTH} bytes long"));
        }
        Parser(tokens(text).peekable())
            .selector()
            .map_err(|fault| format!("must be a label selector such as \"site=a,tier in (x,y)\": {fault}"))
    }
}

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let length = if rest.starts_with("==") || rest.starts_with("!=") {
            2
        } else if rest.starts_with(PUNCTUATION) {
            1
        } else {
            rest.find(|c: char| c.is_ascii_whitespace() || PUNCTUATION.contains(&c)).unwrap_or(rest.len())
        };
        let token;
        (token, rest) = rest.split_at(length);
        (!token.is_empty()).then_some(token)
    })
}

struct Parser<Tokens: Iterator>(Peekable<Tokens>);

impl<'a, Tokens: Iterator<Item = &'a str>> Parser<Tokens> {
    fn selector(mut self) -> Result<Selector, String> {
        let mut requirements = Vec::new();
        while self.0.peek().is_some() {
            if !requirements.is_empty() {
                self.expect(",")?;
            }
            requirements.push(self.requirement()?);
        }
        Ok(Selector(requirements))
    }

    fn requirement(&mut self) -> Result<(String, Test), String> {
        let negated = self.0.next_if_eq(&"!").is_some();
        let key = match self.0.next() {
            Some(key) if syntax::is_label_key(key) => key.to_owned(),
            found => return Err(unexpected(found, "a label key")),
        };
        if negated {
            return Ok((key, Test::Absent));
        }
        let test = match self.0.next_if(|token| *token != ",") {
            None => Test::Exists,
            Some("=" | "==") => Test::In(vec![self.value()?]),
            Some("!=") => Test::NotIn(vec![self.value()?]),
            Some("in") => Test::In(self.set()?),
            Some("notin") => Test::NotIn(self.set()?),
            Some(">") => Test::Above(self.number()?),
            Some("<") => Test::Below(self.number()?),
            found => return Err(unexpected(found, "=, ==, !=, in, notin, < or >")),
        };
        Ok((key, test))
    }

    fn value(&mut self) -> Result<String, String> {
        let value = self.0.next_if(|token| !token.starts_with(PUNCTUATION)).unwrap_or_default();
        if syntax::is_label_value(value) {
            Ok(value.into())
        } else {
            Err(unexpected(Some(value), "a label value"))
        }
    }

    fn number(&mut self) -> Result<i64, String> {
        let value = self.value()?;
        value.parse().map_err(|_| unexpected(Some(&value), "a whole number"))
    }

    fn set(&mut self) -> Result<Vec<String>, String> {
        self.expect("(")?;
        let mut values = vec![self.value()?];
        while self.0.next_if_eq(&",").is_some() {
            values.push(self.value()?);
        }
        self.expect(")")?;
        Ok(values)
    }

    fn expect(&mut self, wanted: &str) -> Result<(), String> {
        match self.0.next() {
            Some(token) if token == wanted => Ok(()),
            found => Err(unexpected(found, &quoted(wanted))),
        }
    }
}

fn unexpected(found: Option<&str>, wanted: &str) -> String {
    format!("expected {wanted}, found {}", found.map_or_else(|| "the end".to_owned(), quoted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_of_kubectl_is_understood() {
        let labels =
            [("site", "a"), ("x.io/cpus", "8"), ("blank", "")].map(|(k, v)| (k.into(), v.into())).into();
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for yes in [
            "",
            " \r\n",
            "site",
            "!gpu",
            "site=a",
            "site == a",
            "site!=b",
            "gpu!=b",
            "blank=",
            "blank=,site",
            "site in (b, a)",
            "site notin(b)",
            "gpu notin (b)",
            "x.io/cpus>4,x.io/cpus<9",
            "blank in ()",
        ] {
            assert!(matches(yes), "{yes}");
        }
        for no in ["gpu", "!site", "site=b", "site=a,gpu", "site in (b)", "site notin (a)", "site>1", "gpu="]
        {
            assert!(!matches(no), "{no}");
        }
    }

    #[test]
    fn a_malformed_selector_says_what_was_expected() {
        for (text, wanted) in [
            ("a,", "a label key"),
            (",a", "a label key"),
            ("=a", "a label key"),
            ("a b", "=, =="),
            ("a in b", "\"(\""),
            ("a in (b", "\")\""),
            ("a===b", "\",\""),
            ("!a=b", "\",\""),
            ("a=é", "a label value"),
            ("a>x", "a whole number"),
            (&"a,".repeat(2049), "at most 4096"),
        ] {
            let error = text.parse::<Selector>().unwrap_err();
            assert!(error.contains(wanted), "{text}: {error}");
        }
    }
}
