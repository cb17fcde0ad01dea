//! Mending damaged segments with records from another copy of the log.
//!
//! | files | job |
//! |---|---|
//! | `closed`, `open`, `vigil` | which segments of a journal to look at, and the right to replace them |
//! | `site`, `layout`, `remains` | what is left of a segment, and what its neighbours say of it |
//! | `case`, `replay`, `wound`, `bridge` | what is wrong with it, and what must stand in a gap |
//! | `source`, `procure` | asking for records, and taking only the right ones |
//! | `fill`, `patch`, `install` | the new bytes, and the new file |
//! | `segments`, `report` | all of that in order, and what came of it |

pub(crate) mod bridge;
mod case;
mod closed;
mod fill;
mod install;
mod layout;
mod open;
mod patch;
pub(crate) mod procure;
mod remains;
mod replay;
mod report;
pub(crate) mod segments;
mod site;
mod source;
mod vigil;
mod wound;

pub(crate) use case::inventory;
pub(crate) use closed::Closed;
pub use closed::heal_closed;
pub(crate) use install::Installed;
pub(crate) use open::{Open, heal_lone};
pub(crate) use patch::Patch;
pub use procure::Treatment;
pub(crate) use remains::{Remains, Verdict};
pub use report::{DamagedPart, Healed, HealedExt, Unmended};
pub(crate) use site::{Site, Tail, drops_from};
pub use source::{Answer, Answering, Closing, Lent, PAGE, Question, Reply, Source};
pub use vigil::Vigil;
