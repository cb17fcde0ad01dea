//! A record as one line of JSON.

use std::borrow::Cow;
use std::fmt;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use cairnlog::Record;
use serde::de::Unexpected::{Float, Str};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::time;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
/// Room for the other fields, and for a small record's escapes.
const SLACK: usize = 1 << 20;

/// The longest line that a record of `size` bytes is printed as.
pub(crate) fn longest_line(size: usize) -> usize {
    2 * size + SLACK
}

/// Bytes as a field: `data` if they are text, and otherwise `data_base64`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Data<'a> {
    Data(&'a str),
    DataBase64(String),
}

impl<'a> Data<'a> {
    pub(crate) fn of(bytes: &'a [u8]) -> Self {
        // An escape such as \u0000 takes six bytes, so huge text of them could not be read back.
        let growth = |&byte: &u8| match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
            ..0x20 => 5,
            _ => 0,
        };
        let fits =
            bytes.len() <= SLACK / 8 || bytes.iter().map(growth).sum::<usize>() <= bytes.len();
        match str::from_utf8(bytes) {
            Ok(text) if fits => Self::Data(text),
            _ => Self::DataBase64(BASE64.encode(bytes)),
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Printed<'a> {
    index: u64,
    term: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    #[serde(flatten)]
    data: Data<'a>,
}

impl<'a> Printed<'a> {
    pub(crate) fn new(record: &'a Record, with_time: bool) -> Self {
        let (index, term, position) = (record.index(), record.term(), record.position());
        let time = record.time().filter(|_| with_time).map(time::show);
        Self { index, term, position, time, data: Data::of(record.data()) }
    }
}

/// What a line of input says.
#[derive(Debug, Default)]
pub(crate) struct Parsed<'a> {
    /// The member of a set that it is for.
    pub(crate) store: Option<String>,
    pub(crate) index: Option<u64>,
    pub(crate) term: Option<u64>,
    pub(crate) position: Option<u64>,
    pub(crate) time: Option<SystemTime>,
    pub(crate) data: Cow<'a, [u8]>,
}

/// An unknown field is refused, since it would be lost.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    store: Option<String>,
    index: Option<Whole>,
    term: Option<Whole>,
    position: Option<Whole>,
    time: Option<serde_json::Value>,
    data: Option<String>,
    data_base64: Option<String>,
}

/// `7`, or as data frames and JavaScript write it, `7.0` or `"7"`.
struct Whole(u64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WholeVisitor).map(Self)
    }
}

struct WholeVisitor;

impl Visitor<'_> for WholeVisitor {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number, 0 or more")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<u64, E> {
        Ok(number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<u64, E> {
        // A larger one may have been rounded.
        let exact = number.fract() == 0.0 && (0.0..1e14).contains(&number);
        exact.then_some(number as u64).ok_or_else(|| E::invalid_value(Float(number), &self))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<u64, E> {
        text.parse().map_err(|_| E::invalid_value(Str(text), &self))
    }
}

/// Gives nothing for a blank line.
pub(crate) fn parse(line: &[u8]) -> Result<Option<Parsed<'static>>, String> {
    // On any line, since files get joined with `cat`.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let fields: Fields = match line.trim_ascii_start().first() {
        None => return Ok(None),
        Some(b'{') => serde_json::from_slice(line).map_err(|error| diagnose(line, Some(&error)))?,
        Some(_) => return Err(diagnose(line, None)),
    };
    let data = match (fields.data, fields.data_base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(coded)) => {
            BASE64.decode(coded).map_err(|error| format!("`data_base64` is not base64: {error}"))?
        }
        (Some(_), Some(_)) => return Err("it has both `data` and `data_base64`".to_owned()),
        (None, None) => return Err("it has neither `data` nor `data_base64`".to_owned()),
    };
    let numbers = [fields.index, fields.term, fields.position];
    let [index, term, position] = numbers.map(|number| number.map(|Whole(number)| number));
    let time =
        fields.time.map(|it| it.as_str().map_or_else(|| time::parse(&it.to_string()), time::parse));
    let time = time.transpose().map_err(|why| format!("cannot read its `time`: {why}"))?;
    Ok(Some(Parsed { store: fields.store, index, term, position, time, data: data.into() }))
}

/// The encoding that a text's first bytes give away, if it is a wide one.
pub(crate) fn marked_encoding(start: &[u8]) -> Option<&'static str> {
    match start {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Some("UTF-32"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("UTF-16"),
        _ => None,
    }
}

/// Why `line` is no record, in terms of how its file was probably made.
fn diagnose(line: &[u8], error: Option<&serde_json::Error>) -> String {
    let wide = marked_encoding(line).or(match line {
        [_, 0, 0, 0, ..] | [0, 0, 0, _, ..] => Some("UTF-32"),
        [_, 0, _, 0, ..] | [0, _, 0, _, ..] => Some("UTF-16"),
        _ => None,
    });
    let text = line.trim_ascii();
    let cause = match (wide, str::from_utf8(line), error) {
        (Some(name), ..) => {
            return format!("it is {name}, not UTF-8 (try `iconv -f {name} -t UTF-8`)");
        }
        _ if line.starts_with(&[0x1f, 0x8b]) => "it is compressed with gzip (try `zcat`)",
        (_, Err(error), _) => {
            return format!("it is not UTF-8 at byte {}", error.valid_up_to() + 1);
        }
        _ if text.starts_with(b"[") => "it starts a JSON array, not an object (try `jq -c '.[]'`)",
        _ if text == b"{" => "its object goes on over several lines (try `jq -c .`)",
        _ if text.windows(2).any(|pair| pair == b"}\r") => {
            "its lines end in a carriage return alone (try `tr '\\r' '\\n'`)"
        }
        (.., None) => "it is not a JSON object (for plain text, use --format lines)",
        (.., Some(error)) => return describe(error),
    };
    cause.to_owned()
}

fn describe(error: &serde_json::Error) -> String {
    let whole = error.to_string();
    let what = whole.rsplit_once(" at line ").map_or(&*whole, |(what, _)| what);
    // It may quote a value of any length.
    let cut = what.char_indices().nth(200).map(|(at, _)| format!("{}...", &what[..at]));
    format!("{}, at column {}", cut.as_deref().unwrap_or(what), error.column())
}
