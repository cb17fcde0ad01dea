//! The names in a journal's directory. Any other name is a stranger's, and is left alone.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use super::Seq;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Name {
    Lock,
    Watermark,
    Segment(Seq),
    /// A file on its way to becoming a segment or the watermark. Open removes it.
    Spare(u64),
    /// A small file kept for when the disk is full.
    Reserve(u64),
}

impl Name {
    pub(crate) fn parse(name: &OsStr) -> Option<Self> {
        let name = name.to_str()?;
        let parsed = match (name, name.split_once('-')) {
            ("lock", _) => Self::Lock,
            ("watermark", _) => Self::Watermark,
            (_, Some(("spare", id))) => Self::Spare(u64::from_str_radix(id, 16).ok()?),
            (_, Some(("reserve", id))) => Self::Reserve(u64::from_str_radix(id, 16).ok()?),
            _ => {
                let seq = Seq(name.strip_suffix(".seg")?.parse().ok()?);
                (Seq(1)..Seq::MAX).contains(&seq).then_some(Self::Segment(seq))?
            }
        };
        (parsed.to_string() == name).then_some(parsed)
    }

    pub(crate) fn within(self, dir: &Path) -> PathBuf {
        dir.join(self.to_string())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lock => f.write_str("lock"),
            Self::Watermark => f.write_str("watermark"),
            Self::Segment(seq) => write!(f, "{:020}.seg", seq.0),
            Self::Spare(id) => write!(f, "spare-{id:016x}"),
            Self::Reserve(id) => write!(f, "reserve-{id:016x}"),
        }
    }
}
