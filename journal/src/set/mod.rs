//! Many logs that share one stream of commits.
//!
//! A member's log is its own segments, followed by its *changes* in the set's shared journal.
//!
//! | files | job |
//! |---|---|
//! | `handle`, `open`, `parts` | the set |
//! | `roster`, `member`, `replay`, `secondary`, `laggards` | who the members are, from the shared journal |
//! | `admit`, `tenant` | an open member |
//! | `submit`, `changes`, `commits` | the way of a batch |
//! | `home`, `appender` | a member's own files |
//! | `mover`, `chunks` | from the shared journal into those files |
//! | `transit` | removing, adopting and detaching |
//! | `check`, `heal` | verifying and repairing; healing from another copy |
//!
//! Locks are taken in this order: the committer's, the roster's, a member's log's, its standing,
//! and the shared log's.

mod admit;
mod appender;
mod changes;
mod check;
mod chunks;
mod commits;
mod handle;
mod heal;
mod home;
mod laggards;
mod member;
mod mover;
mod open;
mod parts;
mod replay;
mod roster;
mod secondary;
mod submit;
mod tenant;
mod transit;

pub use admit::not_inherited;
pub use check::{SetCheck, SetReport, SetReportExt};
pub use handle::{JournalSet, JournalSetExt, SetStats};
pub(crate) use heal::heal_journal;
pub use heal::{Lender, heal_closed_set};
pub(crate) use open::PINS_FILE;
pub use tenant::MemberHome;
pub use transit::Unit;
