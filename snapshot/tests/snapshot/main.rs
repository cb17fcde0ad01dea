//! Tests of `cairnlog-snapshot` through its public interface.

mod bad_input;
mod crash;
mod damage;
mod faults;
mod format;
mod local;
mod pipe;
mod real_data;
mod replicate;
mod shrinking;
mod simulated;
mod support;
mod syncs;
mod transfer;
