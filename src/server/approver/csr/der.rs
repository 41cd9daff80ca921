//! A DER reader that skips nothing: it takes only the one canonical encoding, and must reach the last byte.

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BIT_STRING: u8 = 0x03;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const UTF8_STRING: u8 = 0x0c;
pub const PRINTABLE_STRING: u8 = 0x13;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;
pub const CONTEXT_0: u8 = 0xa0;

/// What is wrong with the bytes.
pub type Result<T> = std::result::Result<T, &'static str>;

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub tag: u8,
    pub content: &'a [u8],
    /// The header and the content.
    pub whole: &'a [u8],
}

fn first(bytes: &[u8]) -> Result<(Element<'_>, &[u8])> {
    let (tag, length, rest) = match *bytes {
        [tag, ..] if tag & 0x1f == 0x1f => return Err("a tag of several bytes"),
        [tag, length @ 0..=0x7f, ref rest @ ..] => (tag, usize::from(length), rest),
        [tag, 0x81, length @ 0x80..=0xff, ref rest @ ..] => (tag, usize::from(length), rest),
        [tag, 0x82, high @ 1..=0xff, low, ref rest @ ..] => {
            (tag, usize::from(u16::from_be_bytes([high, low])), rest)
        }
        _ => return Err("a length that is missing, or not in DER's shortest form"),
    };
    let (content, after) = rest.split_at_checked(length).ok_or("a value that is cut short")?;
    Ok((Element { tag, content, whole: &bytes[..bytes.len() - after.len()] }, after))
}

/// The one element that `bytes` holds.
pub fn only(bytes: &[u8]) -> Result<Element<'_>> {
    match first(bytes)? {
        (element, []) => Ok(element),
        _ => Err("bytes after the end of a value"),
    }
}

impl<'a> Element<'a> {
    pub fn content_of(self, tag: u8) -> Result<&'a [u8]> {
        if self.tag == tag { Ok(self.content) } else { Err("a value of an unexpected type") }
    }

    /// Every child.
    pub fn children(self, tag: u8) -> Result<Vec<Self>> {
        let (mut children, mut rest) = (Vec::new(), self.content_of(tag)?);
        while !rest.is_empty() {
            let child;
            (child, rest) = first(rest)?;
            children.push(child);
        }
        Ok(children)
    }

    /// Exactly `N` children.
    pub fn fields<const N: usize>(self, tag: u8) -> Result<[Self; N]> {
        self.children(tag)?.try_into().map_err(|_| "a structure with too many or too few parts")
    }

    /// The bits of a string of whole bytes.
    pub fn bits(self) -> Result<&'a [u8]> {
        self.content_of(BIT_STRING)?.strip_prefix(&[0]).ok_or("a bit string with unused bits")
    }

    /// A positive integer, without the zero that marks it as such.
    pub fn magnitude(self) -> Result<&'a [u8]> {
        match self.content_of(INTEGER)? {
            [0, rest @ ..] if rest.first().is_some_and(|byte| *byte >= 0x80) => Ok(rest),
            all @ [0x01..=0x7f, ..] => Ok(all),
            _ => Err("an integer that is not positive, or not in its shortest form"),
        }
    }
}
