//! Real processes on a real disk: the examples, many stores, and lowered limits.

mod bank;
mod child;
mod ledger;
mod limit;
mod many_stores;
mod panics;
mod shortages;
mod stress;
mod tally;
