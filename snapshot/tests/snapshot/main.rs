//! Tests of `cairnlog-snapshot` through its public interface.

mod damage;
mod local;
mod support;
