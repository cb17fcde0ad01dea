//! Damage to a whole store, and what open, `recover`, `verify` and `repair` make of it. What
//! concerns the journal alone is in `journal/tests/damage`.

mod crashes;
mod healing;
mod installs;
mod live;
mod remedies;
mod support;
mod sweep;
