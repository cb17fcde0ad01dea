//! All that goes to stderr, the library's warnings included.

use std::collections::HashSet;
use std::fmt::{Debug, Display, Write as _};
use std::io::{self, IsTerminal, Write as _};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::progress;
use crate::text::Escaped;

static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Writes one line, with control characters escaped.
pub(crate) fn line(text: &str) {
    let line = format!("{}\n", Escaped(text.as_bytes()));
    // If stderr is gone, there is nobody left to tell.
    progress::above_bars(|| _ = io::stderr().write_all(line.as_bytes()));
}

pub(crate) fn say(message: impl Display) {
    line(&format!("cairnlog: {message}"));
}

pub(crate) fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

/// Tells a person what was done. A script hears it only with `--verbose`.
pub(crate) fn note(message: impl Display) {
    if VERBOSE.load(Relaxed) || io::stderr().is_terminal() {
        say(message);
    }
}

/// Passes on what the library logs, so that it falls back on nothing silently.
pub(crate) fn listen(verbose: bool) {
    VERBOSE.store(verbose, Relaxed);
    let library = Library { verbose, told: Mutex::default() };
    tracing::subscriber::set_global_default(library).expect("this is called once");
}

struct Library {
    verbose: bool,
    /// The place and the errno of each system error that was passed on.
    told: Mutex<HashSet<(Identifier, String)>>,
}

impl Library {
    /// A full disk, say, is met again at each attempt to make a file.
    fn is_repeat(&self, event: &Event<'_>, message: &str) -> bool {
        let Some((_, errno)) = message.rsplit_once("(os error ") else { return false };
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        !told.insert((event.metadata().callsite(), errno.to_owned()))
    }
}

impl Subscriber for Library {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
            && *metadata.level() <= if self.verbose { Level::INFO } else { Level::WARN }
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut details) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(details, "; {name}: {value:?}"),
            };
        });
        message.push_str(&details);
        if *event.metadata().level() > Level::WARN {
            say(message);
        } else if self.verbose || !self.is_repeat(event, &message) {
            warn(message);
        }
    }

    // No span is ever enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
