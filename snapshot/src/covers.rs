//! Which part of the log a snapshot stands for.

use bytes::Bytes;

use crate::{Error, ErrorKind, Result, SnapshotId, limits};

/// Which part of the log a snapshot stands for, and the application's own bytes about it.
///
/// For a plain state machine every number is the last applied index:
///
/// ```
/// use cairnlog_snapshot::Covers;
///
/// assert_eq!(Covers::through(7).with_term(2).id().to_string(), "7-2-7-7");
///
/// let behind = Covers::through(591).with_processed(714).with_exported(591).with_last_written(715);
/// assert_eq!(behind.id().to_string(), "591-1-714-591");
/// ```
#[derive(Clone, Debug)]
pub struct Covers {
    index: u64,
    /// Whether the index only stands in for a position, until a store looks that up.
    by_position: bool,
    term: u64,
    processed: Option<u64>,
    exported: Option<u64>,
    last_written: Option<u64>,
    position: Option<u64>,
    processed_index: u64,
    last_written_index: u64,
    metadata: Bytes,
}

/// The numbers that were given to a [`Covers`], without their defaults.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "they are named as there")]
pub struct Stated {
    pub index: Option<u64>,
    pub processed: Option<u64>,
    pub exported: Option<u64>,
    pub last_written: Option<u64>,
}

impl Covers {
    /// The state after the record at `index`, in term 1.
    pub fn through(index: u64) -> Self {
        Self {
            index,
            by_position: false,
            term: 1,
            processed: None,
            exported: None,
            last_written: None,
            position: None,
            processed_index: index,
            last_written_index: index,
            metadata: Bytes::new(),
        }
    }

    /// The state after the application's own `position`. A store finds the index in its log;
    /// without a store, the [exported](Self::exported) position stands in for it.
    pub fn processed_through(position: u64) -> Self {
        Self { by_position: true, ..Self::through(position).with_processed(position) }
    }

    /// Sets [`term`](Self::term).
    #[must_use]
    pub fn with_term(self, term: u64) -> Self {
        Self { term, ..self }
    }

    /// Sets [`processed`](Self::processed).
    #[must_use]
    pub fn with_processed(self, processed: u64) -> Self {
        Self { processed: Some(processed), ..self }.with_stand_ins()
    }

    /// Sets [`exported`](Self::exported).
    #[must_use]
    pub fn with_exported(self, exported: u64) -> Self {
        Self { exported: Some(exported), ..self }.with_stand_ins()
    }

    /// Sets [`last_written`](Self::last_written).
    #[must_use]
    pub fn with_last_written(self, last_written: u64) -> Self {
        Self { last_written: Some(last_written), ..self }.with_stand_ins()
    }

    /// Sets [`metadata`](Self::metadata).
    #[must_use]
    pub fn with_metadata(self, metadata: impl Into<Bytes>) -> Self {
        Self { metadata: metadata.into(), ..self }
    }

    /// Keeps the indexes in step with the positions that stand in for them.
    fn with_stand_ins(self) -> Self {
        if !self.by_position {
            return self;
        }
        let (processed_index, last_written_index) = (self.processed(), self.last_written());
        Self { index: self.exported(), processed_index, last_written_index, ..self }
    }

    /// The id that these numbers give.
    pub fn id(&self) -> SnapshotId {
        SnapshotId::new(self.index, self.term, self.processed(), self.exported())
    }

    /// The last record that neither the state nor an exporter still needs. The log must go on
    /// from the next one.
    ///
    /// After [`processed_through`](Self::processed_through) this is the exported position, until a
    /// store persists the snapshot and finds the record.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The term of the record at [`index`](Self::index).
    pub fn term(&self) -> u64 {
        self.term
    }

    /// The position that the state includes; replay starts after it. By default the index.
    pub fn processed(&self) -> u64 {
        self.processed.unwrap_or(self.index)
    }

    /// The slowest exporter's position: at most, and by default, the processed one.
    pub fn exported(&self) -> u64 {
        self.exported.unwrap_or(self.processed())
    }

    /// The highest position that the state may depend on: at least, and by default, the
    /// processed one.
    pub fn last_written(&self) -> u64 {
        self.last_written.unwrap_or(self.processed())
    }

    /// The application's own bytes, such as a Raft membership.
    pub fn metadata(&self) -> &Bytes {
        &self.metadata
    }
}

/// What a store, which has the journal, knows of a [`Covers`].
pub trait CoversExt {
    /// Sets what only a journal knows: the position of the record at `index`, and the indexes of
    /// the processed and the last-written record.
    #[must_use]
    fn with_records(
        self,
        position: Option<u64>,
        processed_index: u64,
        last_written_index: u64,
    ) -> Self;

    /// The numbers that were given, without their defaults.
    fn stated(&self) -> Stated;

    /// The position of the record at `index`, if it has one.
    fn position(&self) -> Option<u64>;

    /// The index of the record at the processed position.
    fn processed_index(&self) -> u64;

    /// The index of the record at the last-written position.
    fn last_written_index(&self) -> u64;

    /// Refuses numbers that contradict each other.
    fn check(&self) -> Result<()>;
}

impl CoversExt for Covers {
    fn with_records(
        self,
        position: Option<u64>,
        processed_index: u64,
        last_written_index: u64,
    ) -> Self {
        Self { position, processed_index, last_written_index, ..self }
    }

    fn stated(&self) -> Stated {
        let &Self { processed, exported, last_written, .. } = self;
        let index = (!self.by_position).then_some(self.index);
        Stated { index, processed, exported, last_written }
    }

    fn position(&self) -> Option<u64> {
        self.position
    }

    fn processed_index(&self) -> u64 {
        self.processed_index
    }

    fn last_written_index(&self) -> u64 {
        self.last_written_index
    }

    fn check(&self) -> Result<()> {
        let order = [
            ("exported position", self.exported(), "processed position", self.processed()),
            ("processed position", self.processed(), "last-written position", self.last_written()),
            ("index", self.index, "processed index", self.processed_index),
            (
                "processed index",
                self.processed_index,
                "last-written index",
                self.last_written_index,
            ),
        ];
        for (name, value, bound, most) in order {
            if value > most {
                let message = format!("the snapshot's {name} {value} is past its {bound} {most}");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
        }
        limits::check(
            self.metadata.len() as u64,
            limits::MAX_METADATA_BYTES as u64,
            "bytes of metadata",
        )
    }
}
