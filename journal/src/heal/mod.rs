//! Healing damaged segments with records from another copy of the log.
//!
//! | files | job |
//! |---|---|
//! | `closed`, `open`, `watch` | which segments of a journal to look at, and the right to replace them |
//! | `site`, `layout`, `remains` | what is left of a segment, and what its neighbours say of it |
//! | `case`, `replay`, `bad_part`, `bridge` | what is wrong with it, and what must stand in a gap |
//! | `source`, `fetch` | asking for records, and taking only the right ones |
//! | `fill`, `patch`, `install` | the new bytes, and the new file |
//! | `segments`, `report` | all of that in order, and what came of it |

mod bad_part;
pub(crate) mod bridge;
mod case;
mod closed;
pub(crate) mod fetch;
mod fill;
mod install;
mod layout;
mod open;
mod patch;
mod remains;
mod replay;
mod report;
pub(crate) mod segments;
mod site;
mod source;
mod watch;

pub(crate) use case::inventory;
pub(crate) use closed::Closed;
pub use closed::heal_closed;
pub use fetch::Healing;
pub(crate) use install::Installed;
pub(crate) use open::{Open, heal_lone};
pub(crate) use patch::Patch;
pub(crate) use remains::{Remains, Verdict};
pub use report::{DamagedPart, Healed, HealedExt, Unhealed};
pub(crate) use site::{Site, Tail, drops_from};
pub use source::{Answer, Answering, Closing, Lent, PAGE, Question, Reply, Source};
pub use watch::DamageWatch;
