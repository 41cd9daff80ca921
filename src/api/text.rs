//! Text from hosts and users, made safe for a terminal, a log line or a message.

/// Escapes what a terminal would act on, and cuts the result after `limit` characters.
pub fn printable(text: &str, limit: usize) -> String {
    let mut escaped = text.chars().flat_map(|c| {
        let plain = matches!(c, '"' | '\'' | '\\').then_some(c);
        plain.into_iter().chain(plain.is_none().then(|| c.escape_debug()).into_iter().flatten())
    });
    let mut shown: String = escaped.by_ref().take(limit).collect();
    if escaped.next().is_some() {
        shown.push_str("...");
    }
    shown
}

/// A value as a message quotes it.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text, 256))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_ordinary_text_is_kept() {
        assert_eq!(printable("a\u{1b}[2J\n\t\u{202e}", 99), "a\\u{1b}[2J\\n\\t\\u{202e}");
        assert_eq!(printable("Zürich's \"box\"", 99), "Zürich's \"box\"");
        assert_eq!(printable("ééé", 2), "éé...");
    }
}
