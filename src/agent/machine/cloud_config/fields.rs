//! The values of a map whose keys are known.

use super::{
    refusal::{Refusal, shown},
    yaml::{Node, Value},
};

/// The value of each of `keys`, where a null counts as given. Any other key is refused.
pub fn fields<'a, const N: usize>(
    map: &'a Node,
    what: &'static str,
    keys: [&str; N],
) -> Result<[Option<&'a Node>; N], Refusal> {
    let Value::Map(entries) = &*map.value else { return Err(Refusal::NotAMap { line: map.line, what }) };
    if let Some((key, _)) = entries.iter().find(|(key, _)| !key.text().is_some_and(|key| keys.contains(&key)))
    {
        let name = shown(key.text().unwrap_or_default());
        return Err(Refusal::UnknownField { line: key.line, what, name, known: keys.join(", ") });
    }
    Ok(keys.map(|name| entries.iter().rfind(|(key, _)| key.text() == Some(name)).map(|(_, value)| value)))
}

pub fn given(node: Option<&Node>) -> Option<&Node> {
    node.filter(|node| !matches!(*node.value, Value::Null))
}

/// A null is an empty list.
pub fn list<'a>(node: &'a Node, rule: &'static str) -> Result<&'a [Node], Refusal> {
    match &*node.value {
        Value::Null => Ok(&[]),
        Value::List(items) => Ok(items),
        _ => Err(node.breaks(rule)),
    }
}

pub fn flag(flag: &Node) -> Result<bool, Refusal> {
    match (&*flag.value, flag.text().map(|text| text.trim().to_lowercase()).as_deref()) {
        (Value::Bool(true) | Value::Int(1), _) | (_, Some("true" | "yes" | "on" | "1")) => Ok(true),
        (Value::Bool(false) | Value::Int(0), _) | (_, Some("false" | "no" | "off" | "0")) => Ok(false),
        _ => Err(flag.breaks("it must be true or false")),
    }
}

/// Text for one line of a system's file, which it must not leave.
pub fn line(node: &Node) -> Result<String, Refusal> {
    let text = match &*node.value {
        Value::Text(text) => text.trim().to_owned(),
        Value::Int(number) => number.to_string(),
        _ => return Err(node.breaks("it must be a string; put it in quotes")),
    };
    if text.contains(|c: char| c.is_control() && c != '\t') {
        return Err(node.breaks("it must be one line, without control characters"));
    }
    Ok(text)
}
