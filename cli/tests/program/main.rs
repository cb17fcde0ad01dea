//! The program, run as its users run it.

mod append;
mod archive;
mod backup;
mod heal;
mod help;
mod jsonl;
mod live;
mod log;
mod manual;
mod operators;
mod refusals;
mod repair;
mod set;
mod shell;
mod snapshot;
mod terminal;
mod time;
mod transfer;
