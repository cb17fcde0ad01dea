//! Progress bars, which are drawn only if stderr is a terminal.

use std::sync::LazyLock;

use cairnlog::Progress;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Keeps what `write` prints clear of the bars.
pub(crate) fn above_bars(write: impl FnOnce()) {
    BARS.suspend(write);
}

/// A bar that is wiped when it is dropped.
#[derive(Debug)]
pub(crate) struct Bar(ProgressBar);

impl Bar {
    pub(crate) fn bytes(doing: &'static str) -> Self {
        Self::new(doing, "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left")
    }

    /// For a stream, whose end is not known.
    pub(crate) fn endless_bytes(doing: &'static str) -> Self {
        Self::new(doing, "{msg} {spinner} {bytes}, {bytes_per_sec}")
    }

    pub(crate) fn steps(doing: &'static str) -> Self {
        Self::new(doing, "{msg} {wide_bar} {percent}%, {eta} left")
    }

    pub(crate) fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    fn new(doing: &'static str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        Self(BARS.add(ProgressBar::no_length().with_style(style).with_message(doing)))
    }

    /// Moves the bar from any thread, given what is done and the total.
    pub(crate) fn mover(&self) -> impl Fn(u64, u64) + Send + Sync + use<> {
        let bar = self.0.clone();
        move |done, total| {
            if bar.length() != Some(total) {
                bar.set_length(total);
            }
            bar.set_position(done);
        }
    }

    /// Lets a library call move the bar, and a signal that is caught cancel the call.
    pub(crate) fn progress(&self) -> Progress {
        let progress = Progress::new(self.mover());
        crate::interrupt::watch(&progress);
        progress
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
