//! What a writer hands its committer for the second copy of the small state. No I/O.

use super::Guest;
use crate::commit::Capture;
use crate::format::second_copy::SecondCopy;
use crate::read::View;

/// `guest` is the set, if this is its shared journal. A lone journal's capture is always `whole`.
pub(super) fn capture(view: &View, guest: Option<&dyn Guest>, whole: bool) -> Option<Capture> {
    let mut fields = Vec::new();
    // The members come first, so that the place lies behind all that they show.
    let is_whole = !view.options.is_shared || guest?.capture(whole, &mut fields);
    let log = view.log();
    let (through, salt, state) = (log.place(), log.active().header.salt, log.state().clone());
    drop(log);
    // An intent may hold records, which an erasure would not find here.
    state.named.intent.is_empty().then(|| {
        SecondCopy::put_state(&mut fields, through, salt, &state.stored());
        Capture { through, fields, is_whole }
    })
}
