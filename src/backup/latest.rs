//! Which backup, with what was archived after it, has the latest state.

use cairnlog_journal::internal::NO_TIME;

use super::create::Made;
use super::format::chain::Chain;
use super::timeline::{Leg, Timeline};
use crate::Result;

/// The newest backup, unless an archiver has gone further from an older one.
pub(super) async fn find(timeline: &mut Timeline) -> Result<Option<(Made, Leg)>> {
    // Those that may lie beyond all that has been met.
    let mut leaves = timeline.chain().leaves();
    let mut best: Option<(Made, Leg)> = None;
    while let Some(base) = timeline.older().await? {
        let manifest = &base.manifest;
        // Backups are numbered as they end, so an older one may have the later cut.
        let is_surely_earlier = manifest.node.is_some()
            || manifest.readers.is_none()
            || best.as_ref().is_some_and(|(best, _)| manifest.made < best.manifest.cut);
        if best.is_none() || manifest.node.is_some() {
            let leg = timeline.leg(&base).await?;
            if let Some(node) = manifest.node {
                leaves.retain(|&leaf| !timeline.chain().leads(node, leaf));
                for leaf in std::mem::take(&mut leaves) {
                    let is_behind =
                        |cut: Leg| cut.progress() <= leg.progress() && cut.time <= leg.time;
                    if leaf.part > leg.part()
                        || !timeline.cut_before(leaf).await?.is_some_and(is_behind)
                    {
                        leaves.push(leaf);
                    }
                }
            }
            let found = (base, leg);
            if best.as_ref().is_none_or(|best| goes_further(&found, best, timeline.chain())) {
                best = Some(found);
            }
        }
        if leaves.is_empty() && is_surely_earlier {
            break;
        }
    }
    // Later rounds may go on from the backup that could not be read.
    if let Some(((_, error), best)) = timeline.unreadable.clone().zip(best.as_ref()) {
        for leaf in leaves {
            if timeline.cut_before(leaf).await?.is_some_and(|cut| cut.time > time_of(best)) {
                return Err(error);
            }
        }
    }
    Ok(best)
}

/// A backup that ends at a checkpoint has no time of its own.
fn time_of((base, leg): &(Made, Leg)) -> i64 {
    if leg.time == NO_TIME { base.manifest.made } else { leg.time }
}

/// Whether an archiver's backup leads to a later state than a `newer` backup does.
pub(super) fn goes_further((base, leg): &(Made, Leg), newer: &(Made, Leg), chain: &Chain) -> bool {
    let (is_later, (other, of_other)) = (leg.time > time_of(newer), newer);
    match (base.manifest.node, of_other.end) {
        (Some(from), Some(end)) if chain.leads(from, end) => leg.is_after(of_other, chain),
        (_, end) if base.manifest.journal() == other.manifest.journal() => {
            match leg.progress().cmp(&of_other.progress()) {
                std::cmp::Ordering::Less => false,
                std::cmp::Ordering::Equal => is_later,
                // A copy of the directory has the same id, and its archiver begins anew.
                std::cmp::Ordering::Greater => is_later || end.is_none(),
            }
        }
        (_, Some(end)) => leg.part() > end.part,
        (node, None) => leg.end != node && is_later,
    }
}
