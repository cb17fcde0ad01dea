//! The program on real file systems, which these tests make in loop images and mount. That needs
//! root, so they run only through `.ci/filesystems`.

mod frozen;
mod full;
mod power;
mod restricted;
mod set;
#[allow(dead_code, reason = "the program's other tests use the rest")]
#[path = "../program/shell.rs"]
mod shell;
mod volume;
