//! Putting things into words, and keeping users' text from acting on a terminal.

use std::fmt::{self, Display, Write};
use std::ops::Range;
use std::path::Path;

/// Whether a terminal would act on `c`, or reorder the text around it.
pub(crate) fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Displays any bytes on one line, with control characters and invalid UTF-8 escaped.
pub(crate) struct Escaped<'a>(pub(crate) &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    _ if !is_control(c) => f.write_char(c)?,
                    '\0'..='\x7f' => (c as u8).escape_ascii().fmt(f)?,
                    _ => c.escape_unicode().fmt(f)?,
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

/// "1 file", "2 files".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "no records", "record 3", "records 3 to 9".
pub(crate) fn records(Range { start, end }: Range<u64>) -> String {
    match end.saturating_sub(start) {
        0 => "no records".to_owned(),
        1 => format!("record {start}"),
        _ => format!("records {start} to {}", end - 1),
    }
}

/// A path as an argument that can be pasted into a shell.
pub(crate) fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = if text.starts_with('-') { format!("./{text}") } else { text.into_owned() };
    quoted(&text)
}

fn quoted(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// The arguments that name a store, or a member of a set.
pub(crate) fn store_words(dir: &Path, member: Option<&str>) -> String {
    shell_word(dir) + &member.map(|name| format!(" --store={}", quoted(name))).unwrap_or_default()
}
