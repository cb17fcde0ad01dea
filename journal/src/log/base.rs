//! What a log goes on from.

/// The last record that compaction or a reset removed: what the log goes on from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Base {
    /// Its index.
    pub index: u64,
    /// Its term.
    pub term: u64,
    /// The highest position of it and the records before it.
    pub position: Option<u64>,
}

impl Base {
    /// A base without a position.
    pub fn new(index: u64, term: u64) -> Self {
        Self { index, term, position: None }
    }

    /// The same with a position.
    #[must_use]
    pub fn with_position(self, position: impl Into<Option<u64>>) -> Self {
        Self { position: position.into(), ..self }
    }
}
