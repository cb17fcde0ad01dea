//! Times and durations as text.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};

const TIME_EXAMPLE: &str = "a time reads like 2025-03-14T09:30:00Z or 2025-03-14T10:30:00.25+01:00";

/// Reads RFC 3339. One without an offset is refused, since it names no moment.
pub(crate) fn parse(text: &str) -> Result<SystemTime, String> {
    let text = text.trim();
    let time = text.parse::<Timestamp>().ok().and_then(|it| it.try_into().ok());
    time.ok_or_else(|| format!("{}; {TIME_EXAMPLE}", fault(text)))
}

fn fault(text: &str) -> &'static str {
    let is_local = |text: &str| text.contains(':') && text.parse::<DateTime>().is_ok();
    if text.parse::<f64>().is_ok() {
        "it is a bare number"
    } else if is_local(text) {
        "it has no offset, so add Z for UTC or the like of +01:00"
    } else if text.parse::<Date>().is_ok() {
        "it is only a date, so add a time of day and an offset"
    } else if text.rsplit_once(' ').is_some_and(|(start, _)| is_local(start)) {
        "its time of day must be followed by Z or an offset, with no space"
    } else {
        "it is no valid date and time"
    }
}

/// RFC 3339 in UTC. A time beyond the year 9999 is shown as the last of that year.
pub(crate) fn show(time: SystemTime) -> String {
    let bound = if time > SystemTime::UNIX_EPOCH { Timestamp::MAX } else { Timestamp::MIN };
    Timestamp::try_from(time).unwrap_or(bound).to_string()
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|error| format!("{error}; a duration reads like 90s, 30min, 12h or 7d"))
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
