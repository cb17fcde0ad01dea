//! Telling what a history does.

use std::cell::Cell;

/// How much of a history is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trace {
    /// Nothing.
    Off,
    /// Its steps and their outcomes.
    Steps,
    /// Each disk operation too.
    Operations,
}

thread_local! {
    pub(crate) static TRACE: Cell<Trace> = const { Cell::new(Trace::Off) };
    /// How many forks deep the running world is.
    pub(crate) static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Sets how much this thread's histories print. It does not change their course.
pub fn set_trace(trace: Trace) {
    TRACE.set(trace);
}

macro_rules! note {
    ($($message:tt)*) => {
        if $crate::trace::TRACE.get() > $crate::Trace::Off {
            eprintln!("{}{}", "  | ".repeat($crate::trace::DEPTH.get()), format_args!($($message)*));
        }
    };
}
