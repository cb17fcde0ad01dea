//! What healing hands to the repair of a set, where it could not finish.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::format::time::Time;

/// Records that stand for the lost ones of a shared journal, by index. With them a repair knows that
/// nothing else is missing. They are only ever in memory, since some have placeholders in them.
#[derive(Clone, Debug, Default)]
pub struct Outline(pub(crate) BTreeMap<u64, Outlined>);

#[derive(Clone, Debug)]
pub(crate) struct Outlined {
    pub(crate) data: Bytes,
    pub(crate) time: Time,
    /// In order, the member's records that no source has given. Any of them here is a placeholder.
    pub(crate) lacking: Vec<Range<u64>>,
}
