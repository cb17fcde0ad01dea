//! The sources of one attempt at healing, and how it goes about it.

use std::fmt;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use cairnlog_journal::internal::{Healing, Lender, Source};
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::io::AssertAsync;

use super::given::Given;
use super::peer::Peer;
use crate::{Disk, Entry, Options, Progress};

/// Makes a source, given the disk that has the timers and how long a peer may take.
type MakeSource<'a> = Box<dyn FnOnce(&Disk, Duration) -> Box<dyn Source + 'a> + Send + 'a>;

/// Where lost records may come from, for [`heal`](crate::heal) and [`Store::heal`](crate::Store::heal).
///
/// Sources are asked in the order in which they are added, and only for what is still lacking.
/// Without any, healing restores what takes no record, and says which records it would take.
///
/// A record is taken only if it is committed at its source, that source has the same label, and
/// nothing that is left here contradicts it: the records on either side, its term and its own
/// checksum. Unless it is committed here too, that checksum or a later record must prove it.
#[must_use]
pub struct Healer<'a> {
    sources: Vec<MakeSource<'a>>,
    given: Given,
    timeout: Duration,
    member: Option<String>,
    progress: Progress,
    unique_terms: bool,
    is_dry_run: bool,
    pub(super) or_repair: bool,
}

impl Default for Healer<'_> {
    fn default() -> Self {
        let (sources, given, member, progress, unique_terms, is_dry_run, or_repair) =
            Default::default();
        let timeout = Duration::from_secs(60);
        Self { sources, given, timeout, member, progress, unique_terms, is_dry_run, or_repair }
    }
}

impl<'a> Healer<'a> {
    /// One without sources.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, source: impl Source + 'a) -> Self {
        self.sources.push(Box::new(|_, _| Box::new(source)));
        self
    }

    /// Adds a peer, whose end of the stream is given to [`serve`](crate::serve). The stream is
    /// dropped when the healing ends. It is not authenticated.
    pub fn peer(
        mut self,
        reader: impl AsyncRead + Unpin + Send + 'a,
        writer: impl AsyncWrite + Unpin + Send + 'a,
    ) -> Self {
        self.sources.push(Box::new(|disk, timeout| {
            Box::new(Peer { reader, writer, disk: disk.clone(), timeout })
        }));
        self
    }

    /// Like [`peer`](Self::peer), for the blocking calls. Give the reader a timeout of its own.
    pub fn peer_blocking(
        self,
        reader: impl Read + Send + 'a,
        writer: impl Write + Send + 'a,
    ) -> Self {
        self.peer(AssertAsync::new(reader), AssertAsync::new(writer))
    }

    /// Adds another copy of the store or set, which may be open, older, or damaged elsewhere. It is
    /// only read.
    pub fn copy(self, dir: impl AsRef<Path>, options: Options) -> Self {
        self.with(Lender::new(dir.as_ref().to_owned(), None, options.journal))
    }

    /// Adds the backups in a location, and what was archived there.
    #[cfg(feature = "backup")]
    pub fn backups(self, backups: &crate::backup::Backups) -> Self {
        self.with(backups.clone())
    }

    /// Adds a record that the application has got itself, and vouches to be committed in a copy of
    /// this log. It is checked like any other. State its term, unless that is the one of the
    /// replacement before it, or 1. Replacements are tried after all other sources.
    pub fn replacement<'e>(mut self, index: u64, entry: impl Into<Entry<'e>>) -> Self {
        self.given.add(index, entry.into());
        self
    }

    /// Of a set, heals only the shared journal and this member's own segments. A lone store asks
    /// sources that are sets for this member.
    pub fn member(self, name: impl Into<String>) -> Self {
        Self { member: Some(name.into()), ..self }
    }

    /// Says that two records with the same index and term are the same, as under raft-rs. Then the
    /// term proves a record that is not committed here. It does not hold under openraft, where two
    /// leaders may share a term.
    pub fn unique_terms(self, unique_terms: bool) -> Self {
        Self { unique_terms, ..self }
    }

    /// Fetches and checks the records, but changes no file's records. A running store may still
    /// begin a new segment.
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }

    /// Has [`heal`](crate::heal) go on to [repair](crate::repair) the whole store or set, if
    /// damage is left and that loses nothing. A replica with a label then also drops damaged records
    /// that a source has compacted, and [needs a snapshot](crate::Health::NeedsSnapshot). A running
    /// store ignores this.
    pub fn or_repair(self, or_repair: bool) -> Self {
        Self { or_repair, ..self }
    }

    /// How long a [peer](Self::peer) may take over one answer. The default is a minute, since one
    /// that does not open must first check its whole log.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Reports the bytes that are examined, and lets the call be cancelled.
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    pub(super) fn begin(self, disk: &Disk) -> Healing<'a> {
        let mut sources =
            Vec::from_iter(self.sources.into_iter().map(|make| make(disk, self.timeout)));
        if !self.given.is_empty() {
            sources.push(Box::new(self.given));
        }
        let mut healing = Healing::new(sources);
        (healing.unique_terms, healing.is_dry_run) = (self.unique_terms, self.is_dry_run);
        (healing.member, healing.progress) = (self.member, self.progress);
        healing
    }
}

impl fmt::Debug for Healer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Healer").field("sources", &self.sources.len()).finish_non_exhaustive()
    }
}
