//! One conformance suite for all drivers, the real drivers' fall-backs, and the simulation.

mod conformance;
mod fallbacks;
mod rig;
mod sim;
