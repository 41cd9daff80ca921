//! What the text of one cell looks like.

/// What people head other columns with, and label the fields of a title with.
const HEADINGS: &str = "address asset assetid assettag author box city comment comments company computer console \
                        contact country customer date department description device email id ip ipaddress ipv4 \
                        ipv6 item location mac macaddress machine manufacturer model no note notes nr number order \
                        owner phone pos position product project qty quantity rack region remarks role room server \
                        signature site status store supplier tag town type unit vendor";
const TOTALS: &str = "total totals grandtotal subtotal totalcount sum summe gesamt";
/// What the lines below a table begin with.
const FOOTERS: &str = "approved checked confidential count created date end exported generated note notes page \
                       printed received signature signed updated";

/// Its letters and digits, in lower case.
pub fn normalized(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn is_one_of(words: &str, text: &str) -> bool {
    let text = normalized(text);
    words.split(' ').any(|word| word == text)
}

pub fn is_a_common_heading(text: &str) -> bool {
    is_one_of(HEADINGS, text)
}

pub fn is_a_total(text: &str) -> bool {
    is_one_of(TOTALS, text)
}

/// Such a word in lower case is taken for a hostname.
pub fn is_a_footer(text: &str) -> bool {
    is_a_date(text) || text.starts_with(char::is_uppercase) && is_one_of(FOOTERS, text)
}

/// As `#REF!`, or a formula that was saved in place of its value.
pub fn is_a_failed_formula(text: &str) -> bool {
    text.starts_with('#') && text.ends_with(['!', '?']) || text.starts_with('=') && text.contains('(')
}

/// Marks such as `"` and `-''-`, and words with their meaning.
pub fn is_a_ditto(text: &str) -> bool {
    let word = normalized(text);
    ["ditto", "dito", "idem", "same", "asabove", "sameasabove"].contains(&word.as_str())
        || word.is_empty() && text.contains(['"', '\'', '“', '”', '„', '’', '″', '〃', '»'])
}

pub fn has_a_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
}

/// As `2030-01-02` or `2.1.2030`.
fn is_a_date(text: &str) -> bool {
    let parts: Vec<&str> = text.split(['-', '.', '/']).collect();
    let is_short = |part: &str| part.len() <= 2 && part.parse::<u8>().is_ok_and(|number| number <= 31);
    let is_year = |part: &str| part.parse().is_ok_and(|year: u16| (1990..2100).contains(&year));
    matches!(parts[..], [a, b, c] if is_short(b) && (is_year(a) && is_short(c) || is_short(a) && is_year(c)))
}

/// Words or a date, as in a footer or above a group of rows: `Page 1 of 2`, `4 boxes`, `Bergen`.
pub fn is_prose(text: &str) -> bool {
    let words: Vec<&str> = text.split_whitespace().collect();
    let is_a_word = |word: &&str| {
        let word = word.trim_matches(|c: char| c.is_ascii_punctuation());
        word.chars().count() >= 4
            && word.chars().all(char::is_alphabetic)
            && word.chars().skip(1).all(char::is_lowercase)
    };
    let is_of_a_footer =
        |word: &&str| is_a_total(word) || is_a_footer(word) || is_one_of("rows items boxes units", word);
    match words[..] {
        [word] => is_a_date(word) || word.starts_with(char::is_uppercase) && is_a_word(&word),
        _ => words.iter().any(|word| is_a_word(word) || is_of_a_footer(word)),
    }
}

/// A name or serial number with a digit, as nearly all have, and hardly any heading.
pub fn is_numbered(text: &str) -> bool {
    has_a_digit(text) && !is_prose(text) && !is_a_common_heading(text)
}

/// That, or a word in lower case: hostnames are written so, and titles are not.
pub fn looks_like_a_box(text: &str) -> bool {
    let is_a_hostname = !text.is_empty() && text.chars().all(|c| c.is_ascii_lowercase() || "-.".contains(c));
    is_numbered(text) || is_a_hostname && !is_a_common_heading(text)
}

/// Whether both have their letters and digits in the same places, as the serial numbers of one delivery do.
pub fn have_one_shape(one: &str, other: &str) -> bool {
    let shape = |c: char| (c.is_ascii_digit(), c.is_alphabetic());
    has_a_digit(one) && one.chars().map(shape).eq(other.chars().map(shape))
}
