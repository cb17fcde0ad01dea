//! Real processes on a real disk: the examples, and a process with many stores.

mod child;
mod ledger;
mod many_stores;
mod tally;
