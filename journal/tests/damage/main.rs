//! Damage, and what open, reads, `verify`, the scrub and `repair` make of it.

mod crashes;
mod histories;
mod live;
mod real;
mod set;
mod support;
mod sweep;
