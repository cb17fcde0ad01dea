//! Making encoded batches durable. Nothing here knows the rules of indexes, terms and holds.
//!
//! A log meets its committer at the `seam`. The `state` decides what to do next, through its parts:
//!
//! | part | decides |
//! |---|---|
//! | `line` | whose turn it is to submit |
//! | `pipeline` | which frame to write, and when to sync |
//! | `group_wait` | whether to wait for more writers |
//! | `waiters` | who hears that a batch is durable |
//! | `allocator` | which file to prepare or retire |
//! | `rolls` | when to try a roll again |
//! | `watermark` | when to save the watermark |
//!
//! The `committer` holds that state under the writer's lock, and does the I/O outside it, with
//! `pieces`, `roll`, `chores`, `spare` and `presence`. `submit`, `accepted` and `shutdown` are what
//! its callers wait in.

mod accepted;
mod allocator;
mod chores;
mod committer;
mod erasure;
mod group_wait;
mod line;
mod pieces;
mod pipeline;
mod presence;
mod roll;
mod rolls;
mod seam;
mod second_copy;
mod shutdown;
mod spare;
mod state;
mod submit;
mod waiters;
pub(crate) mod watermark;

pub use accepted::Accepted;
pub(crate) use allocator::{Allocator, Claim, FIRST_SEGMENT};
pub(crate) use chores::adopt_reserves;
pub(crate) use committer::{Committer, Lead};
pub(crate) use erasure::Erasure;
pub(crate) use pipeline::{Pipeline, Tip};
pub(crate) use roll::Roll;
pub(crate) use seam::{Client, Intake, Need, Obstacle, Offer, Placement};
pub(crate) use second_copy::Capture;
pub(crate) use shutdown::shut_down;
pub(crate) use spare::Spare;
pub(crate) use state::State;
pub(crate) use submit::{InLine, Submitted, submit};
