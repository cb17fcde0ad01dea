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

use partial::Lease;
pub(crate) use partial::{Receivers, prune};
pub use received::{Received, ReceivedExt};
pub use receiver::Receiver;
pub(crate) use session::attend;
