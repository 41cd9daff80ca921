//! YAML 1.1, as cloud-init reads it. Serde's reader is for 1.2, and hides whether `0644` or `yes` was quoted.

use std::{collections::HashMap, rc::Rc};

use base64::{
    Engine,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::refusal::Refusal;

const MAX_DEPTH: usize = 16;
/// Both with aliases expanded.
const MAX_NODES: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub value: Rc<Value>,
}

pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Binary(Vec<u8>),
    List(Vec<Node>),
    /// Of two entries with one key, the later counts.
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &*self.value { Some(text) } else { None }
    }

    pub fn breaks(&self, rule: &'static str) -> Refusal {
        Refusal::Invalid { line: self.line, rule }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

/// A list or map whose end has not been read.
struct Open {
    line: usize,
    anchor: usize,
    size_before: Size,
    children: Vec<Node>,
}

/// The one document that is not empty.
pub fn read(text: &str) -> Result<Option<Node>, Refusal> {
    let (mut open, mut anchors) = (Vec::<Open>::new(), HashMap::<usize, (Node, Size)>::new());
    let (mut size, mut document) = (Size::default(), None);
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| Refusal::Invalid {
            line: error.marker().line(),
            rule: "it is not valid YAML",
        })?;
        let line = span.start.line();
        let invalid = |rule| Refusal::Invalid { line, rule };
        let (node, anchor, size_before) = match event {
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                if open.len() == MAX_DEPTH {
                    return Err(Refusal::RunawayYaml);
                }
                open.push(Open { line, anchor, size_before: size, children: Vec::new() });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Open { line, anchor, size_before, children } =
                    open.pop().ok_or(invalid("it is not valid YAML"))?;
                let value = if event == Event::SequenceEnd { Value::List(children) } else { map(&children) };
                (Node { line, value: value.into() }, anchor, size_before)
            }
            Event::Scalar(text, style, anchor, tag) => {
                let size_before = size;
                size.bytes += text.len();
                let value = scalar(&text, style, tag.as_deref()).map_err(invalid)?;
                (Node { line, value: value.into() }, anchor, size_before)
            }
            Event::Alias(anchor) => {
                let (node, more) = anchors.get(&anchor).ok_or(invalid("an alias must follow its anchor"))?;
                size = Size { nodes: size.nodes + more.nodes, bytes: size.bytes + more.bytes };
                (node.clone(), 0, size)
            }
            _ => continue,
        };
        size.nodes += 1;
        if size.nodes > MAX_NODES || size.bytes > MAX_BYTES {
            return Err(Refusal::RunawayYaml);
        }
        if anchor != 0 {
            let own = Size { nodes: size.nodes - size_before.nodes, bytes: size.bytes - size_before.bytes };
            anchors.insert(anchor, (node.clone(), own));
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if matches!(*node.value, Value::Null) => {}
            None if document.is_none() => document = Some(node),
            None => return Err(node.breaks("there must be only one YAML document")),
        }
    }
    Ok(document)
}

/// Puts what `<<` merges first, so that the map's own entries win.
fn map(children: &[Node]) -> Value {
    let (mut merged, mut own) = (Vec::new(), Vec::new());
    for [key, value] in children.as_chunks().0 {
        let sources = if let Value::List(list) = &*value.value { list } else { std::slice::from_ref(value) };
        let maps = sources.iter().rev().map(|source| match &*source.value {
            Value::Map(entries) if key.text() == Some("<<") => Some(entries),
            _ => None,
        });
        match maps.collect::<Option<Vec<_>>>().filter(|maps| !maps.is_empty()) {
            Some(maps) => merged.extend(maps.into_iter().flatten().cloned()),
            None => own.push((key.clone(), value.clone())),
        }
    }
    Value::Map([merged, own].concat())
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, &'static str> {
    match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")).as_ref().map(Option::as_deref) {
        None if style == ScalarStyle::Plain => Ok(plain(text)),
        None | Some(Some("str")) => Ok(Value::Text(text.into())),
        Some(Some("binary")) => base64(text.as_bytes()).map(Value::Binary).ok_or("!!binary must be base64"),
        Some(_) => Err("a tag must be !!str or !!binary"),
    }
}

fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Value::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Value::Bool(false),
        _ => number(text).unwrap_or_else(|| Value::Text(text.into())),
    }
}

fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') || unsigned.contains(['-', '+']) {
        return None;
    }
    let (sign, digits) = (if text.starts_with('-') { -1 } else { 1 }, unsigned.replace('_', ""));
    let radix = |digits, radix| i64::from_str_radix(digits, radix).ok();
    let magnitude = match digits.as_bytes() {
        all if all.contains(&b'.') => {
            let is_decimal = all.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
            return digits.parse().ok().filter(|_| is_decimal).map(|x: f64| Value::Float(x * sign as f64));
        }
        [b'0', b'x', ..] => radix(&digits[2..], 16),
        [b'0', b'b', ..] => radix(&digits[2..], 2),
        [b'0', ..] => radix(&digits, 8),
        // `1:30` is 90.
        _ => {
            let mut parts = digits.split(':');
            let first = radix(parts.next()?, 10)?;
            parts.try_fold(first, |sum, part| {
                sum.checked_mul(60)?.checked_add(radix(part, 10).filter(|n| part.len() <= 2 && *n < 60)?)
            })
        }
    };
    Some(Value::Int(sign * magnitude?))
}

/// Takes base64 that is wrapped over lines.
pub fn base64(text: &[u8]) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    LENIENT.decode(text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>()).ok()
}
