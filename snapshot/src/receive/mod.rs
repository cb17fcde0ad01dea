//! The receiving side of a transfer.

mod assembly;
mod hash_tree;
mod partial;
mod prepare;
mod ranges;
mod received;
mod receiver;
mod session;
mod stage;

pub(crate) use partial::{Claim, prune};
pub use received::Received;
pub use receiver::Receiver;
pub(crate) use session::attend;
