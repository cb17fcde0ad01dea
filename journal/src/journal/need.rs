//! How much room a batch needs on the disk, in the committer's terms. No I/O.

use crate::commit::{Claim, Need, Placement};
use crate::format::mark::STRIDE;
use crate::format::op::Op;
use crate::format::{BLOCK, footer, frame, header};
use crate::log::terms::MOST_IN_SEGMENT;
use crate::log::{Log, Resolved, State, Timeline};
use crate::options::Options;

/// `claim` overrules the one that the batch would have.
pub(super) fn need<F>(
    log: &Log<F>,
    batch: &Resolved,
    claim: Option<Claim>,
    options: &Options,
) -> Need {
    let (before, after) = (log.state(), &batch.state);
    // The extra operation says which segments are still needed.
    let (mut bytes, mut marks, mut terms, mut times) = (Op::MAX_PLAIN_LEN, 0, 0, 0);
    for (op, records) in &batch.ops {
        bytes += op.encoded_len() + records.len();
        times += op.times().map_or(0, Timeline::growth);
        if !records.is_empty() {
            (marks, terms) = (marks + records.len() / STRIDE + 1, terms + 1);
        }
    }
    let claim = claim.unwrap_or_else(|| claim_of(before, batch));
    let all_terms = log.terms().count_since(log.active().floor) + terms;
    let placement = if batch.begins_a_segment || (terms > 0 && all_terms > MOST_IN_SEGMENT) {
        Placement::NewSegment
    } else if claim == Claim::Compaction && after.first == after.next {
        Placement::PreferNewSegment
    } else {
        Placement::Anywhere
    };
    let state_len = batch.state_bound();
    Need {
        bytes,
        footer: footer::bound(
            state_len,
            all_terms,
            log.active_marks().len() + marks,
            log.active_times().encoded_len() + times,
        ),
        alone: segment_len(before, bytes, footer::bound(state_len, terms + 1, marks, times)),
        segment_size: size_for(options, state_len - after.named.intent.len()),
        claim,
        placement,
    }
}

/// The claim of a batch that finds the log in the state `before`.
pub(crate) fn claim_of(before: &State, batch: &Resolved) -> Claim {
    let mut ops = batch.ops.iter().map(|(op, _)| op);
    // No open succeeds, and so nothing is compacted, until an intent has ended.
    if batch.state.named.intent.is_empty() && !before.named.intent.is_empty() {
        Claim::Compaction
    } else if ops.clone().any(|op| op.appended().is_some()) {
        Claim::Records
    } else if ops.any(|op| matches!(op, Op::Compact { .. } | Op::Reset { .. })) {
        Claim::Compaction
    } else {
        Claim::Bookkeeping
    }
}

/// The length of a segment that restates `state`, and then has one frame and a footer.
pub(super) fn segment_len(state: &State, batch: usize, footer: usize) -> u64 {
    let header = (header::FIXED + state.encoded_bound()).next_multiple_of(BLOCK);
    (header + (frame::OVERHEAD + batch).next_multiple_of(BLOCK) + footer) as u64
}

/// The size that segments grow to. Each restates the named values and holds twice, and they are
/// not to take more than a quarter of it.
pub(super) fn segment_size(options: &Options, state: &State) -> u64 {
    size_for(options, state.encoded_bound() - state.named.intent.len())
}

fn size_for(options: &Options, restated: usize) -> u64 {
    options.segment_size.max(8 * restated.next_multiple_of(BLOCK) as u64)
}
