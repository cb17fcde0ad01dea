//! The committer's part of a close: finish, and leave what a quick open needs.

use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::roll::{Setback, write_footer};
use super::{Committer, watermark};
use crate::format::footer::Footer;

/// Waits for all work to end, and closes the files. No batch may be offered any more.
///
/// `footer` gives the active segment's, and is absent if the frames do not say all that the log
/// does. An error means that all is durable, but the watermark lags as it would after a crash.
/// Anything worse fails the journal.
pub(crate) async fn shut_down(
    committer: &Arc<Committer>,
    footer: Option<impl FnOnce() -> Footer + Send + 'static>,
) -> Result<()> {
    let disk = committer.disk();
    committer.status.work_done.until(|| committer.lock().is_at_rest().then_some(())).await;
    // There may be many, so this keeps off the threads that other journals roll on.
    let next_spare = || committer.lock().allocator().take_spare(0);
    while let Some(spare) = next_spare() {
        let dir = committer.dir.clone();
        disk.run(Lane::Chore, move || dir.discard(spare.name())).await;
    }
    let this = Arc::clone(committer);
    let outcome = disk.run(Lane::Commit, move || this.guarded(|| leave_tidy(&this, footer))).await;
    // Garbage that could not be removed may have descriptors, which close outside the lock.
    let _unremoved = std::mem::take(committer.lock().allocator());
    outcome
}

fn leave_tidy(committer: &Committer, footer: Option<impl FnOnce() -> Footer>) -> Result<()> {
    let mut state = committer.lock();
    let (files, tip, file) = (state.files(), state.pipeline().tip(), state.pipeline().take_file());
    let footer = footer.filter(|_| state.rolls().are_done() && !tip.is_spoiled);
    let next = state.next_watermark(footer.is_some());
    drop(state);
    let present = files.check(&committer.dir);
    committer.require(&mut committer.lock(), present);
    committer.status.check_sound()?;
    // The file is closed here, which leaves the watermark a descriptor.
    if let Some((footer, file)) = footer.filter(|_| tip.has_frames() && !tip.has_footer).zip(file) {
        committer.note_footer(write_footer(&*file, footer(), false));
    }
    let saved = match watermark::save_with_copy(committer, next) {
        Err(Setback::Passing(cause)) => return Err(cause),
        saved => saved,
    };
    let mut state = committer.lock();
    let noted = state.watermark().note(saved);
    committer.require(&mut state, noted);
    drop(state);
    committer.status.check_sound()?;
    committer.retire_garbage()
}
