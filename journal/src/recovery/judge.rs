//! Whether the end of a segment's intact frames is the end of the segment. `docs/internals/recovery.md`
//! has the same table.

/// What is known about one segment after scanning it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Evidence {
    /// Where its intact frames end.
    pub(crate) end: u32,
    /// Where the next segment's header says that they end.
    pub(crate) successor: Option<u32>,
    /// How far the watermark says that it was durable.
    pub(crate) watermark: u32,
    /// Whether the watermark also says that the journal was closed there.
    pub(crate) closed: bool,
    /// The furthest that a frame beyond `end` says that it was durable.
    pub(crate) later_frame: u32,
    /// Whether some frame was begun at or beyond `end`.
    pub(crate) begun: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It ends exactly where it should.
    Whole,
    /// It ends after an unclean stop, with no sign of a further write.
    Unclosed,
    /// It ends in a write that nothing vouches for.
    Torn,
    /// Something durable is missing, as this witness attests.
    Damaged(&'static str),
}

pub(crate) fn judge(evidence: Evidence) -> Verdict {
    let Evidence { end, successor, watermark, closed, later_frame, begun } = evidence;
    match successor {
        Some(expected) if end == expected => Verdict::Whole,
        Some(_) => Verdict::Damaged("the next segment"),
        None if watermark > end => Verdict::Damaged("the watermark"),
        None if later_frame > end => Verdict::Damaged("a later frame"),
        None if begun => Verdict::Torn,
        None if closed && watermark == end => Verdict::Whole,
        None => Verdict::Unclosed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_of_the_table() {
        let scanned = Evidence { end: 5000, ..Evidence::default() };
        let torn = Evidence { begun: true, ..scanned };
        let rows = [
            (Evidence { successor: Some(5000), ..torn }, Verdict::Whole),
            (Evidence { successor: Some(5001), ..scanned }, Verdict::Damaged("the next segment")),
            (Evidence { successor: Some(4999), ..scanned }, Verdict::Damaged("the next segment")),
            (Evidence { watermark: 5001, ..scanned }, Verdict::Damaged("the watermark")),
            (Evidence { later_frame: 5001, ..torn }, Verdict::Damaged("a later frame")),
            (Evidence { watermark: 5000, later_frame: 5000, ..torn }, Verdict::Torn),
            (Evidence { watermark: 5000, closed: true, ..scanned }, Verdict::Whole),
            (Evidence { watermark: 4500, closed: true, ..scanned }, Verdict::Unclosed),
            (Evidence { watermark: 5000, ..scanned }, Verdict::Unclosed),
        ];
        for (evidence, verdict) in rows {
            assert_eq!(judge(evidence), verdict, "{evidence:?}");
        }
    }
}
