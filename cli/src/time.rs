//! Times and durations as text.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;

pub(crate) const TIME_EXAMPLE: &str =
    "a time reads like 2025-03-14T09:30:00Z or 2025-03-14T10:30:00.25+01:00";

/// Reads RFC 3339. One without an offset is refused, since it names no moment.
pub(crate) fn parse(text: &str) -> Result<SystemTime, &'static str> {
    text.trim().parse::<Timestamp>().ok().and_then(|it| it.try_into().ok()).ok_or(TIME_EXAMPLE)
}

/// RFC 3339 in UTC. A time beyond the year 9999 is shown as the last of that year.
pub(crate) fn show(time: SystemTime) -> String {
    let bound = if time > SystemTime::UNIX_EPOCH { Timestamp::MAX } else { Timestamp::MIN };
    Timestamp::try_from(time).unwrap_or(bound).to_string()
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "a duration reads like 90s, 1470m or 7d")
}

/// The whole seconds since `time`.
pub(crate) fn age(time: SystemTime) -> u64 {
    time.elapsed().unwrap_or_default().as_secs()
}

/// "3h 12m old".
pub(crate) fn old(seconds: u64) -> String {
    let rounded = if seconds < 3600 { seconds } else { seconds / 60 * 60 };
    format!("{} old", humantime::format_duration(Duration::from_secs(rounded)))
}
