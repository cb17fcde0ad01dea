//! What stores cost a process over time. `docs/performance.md` has the figures.
//!
//! ```text
//! cargo bench -p cairnlog-bench --bench stores -- soak|idle
//! ```

mod idle;
mod soak;
mod usage;

fn main() -> anyhow::Result<()> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    // One at a time, since what one leaves in the allocator would count towards the other.
    if std::env::args().any(|argument| argument == "idle") {
        idle::run(scratch.path())
    } else {
        soak::run(scratch.path())
    }
}
