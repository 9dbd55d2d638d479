//! Maintenance windows, and the calendar arithmetic for them.

use std::{fmt, ops::Range};

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, Time, Weekday},
    tz::TimeZone,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DAY: &str =
    "^(?i:mon(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|fri(day)?|sat(urday)?|sun(day)?)$";
const CLOCK: &str = "^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$";
const DAY_NAMES: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

/// A period of the week in which updates may start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens, like `Sat` or `saturday`. Default: every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7), inner(pattern(DAY)))]
    pub days: Vec<String>,
    /// When it opens, like `"22:00"`.
    #[schemars(pattern(CLOCK))]
    pub start: String,
    /// When it closes. A time that is not after `start` is on the next day.
    #[schemars(pattern(CLOCK))]
    pub end: String,
    /// A name from the IANA database, like `Europe/Berlin`. Default `UTC`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern("^[A-Za-z][-A-Za-z0-9_+/]*$"))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
        "message": "must be a name from the IANA database, like Europe/Berlin",
    }]))]
    pub time_zone: Option<String>,
}

impl Window {
    /// The opening that `now` lies in, or else the next. The error says what is malformed.
    pub fn opening(&self, now: Timestamp) -> Result<Range<Timestamp>, String> {
        let zone = self.zone()?;
        let days = self.days.iter().map(|day| weekday(day));
        let days = days.collect::<Result<Vec<_>, _>>()?;
        let (start, mut end) = (minutes(&self.start)?, minutes(&self.end)?);
        if end <= start {
            end += 24 * 60;
        }
        // A clock time that daylight saving skips moves forward by the gap,
        // and one that it repeats means the first of the two.
        let at = |date: Date, minutes: i32| {
            let midnight = date.to_datetime(Time::midnight());
            let clock = midnight.checked_add(minutes.minutes()).ok()?;
            zone.to_timestamp(clock).ok()
        };
        // From yesterday, whose opening may last into today, over two weeks,
        // since a gap can swallow one week's opening whole.
        let today = zone.to_datetime(now).date();
        (-1..=14)
            .filter_map(|offset: i32| today.checked_add(offset.days()).ok())
            .filter(|date| days.is_empty() || days.contains(&date.weekday()))
            .filter_map(|date| Some(at(date, start)?..at(date, end)?))
            .find(|opening| !opening.is_empty() && now < opening.end)
            .ok_or_else(|| "it never opens".to_owned())
    }

    /// The moment as this window's clock shows it.
    pub fn local(&self, moment: Timestamp) -> String {
        let zoned = moment.to_zoned(self.zone().unwrap_or(TimeZone::UTC));
        zoned.strftime("%a %Y-%m-%d %H:%M %Z").to_string()
    }

    fn zone_name(&self) -> &str {
        self.time_zone.as_deref().unwrap_or("UTC")
    }

    fn zone(&self) -> Result<TimeZone, String> {
        let name = self.zone_name();
        TimeZone::get(name)
            .map_err(|_| format!("timeZone {name:?} is unknown; write it like Europe/Berlin"))
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.days {
            [] => f.write_str("daily")?,
            days => f.write_str(&days.join(","))?,
        }
        write!(f, " {}-{} {}", self.start, self.end, self.zone_name())
    }
}

fn weekday(text: &str) -> Result<Weekday, String> {
    let names = |day: &str| text.eq_ignore_ascii_case(day) || text.eq_ignore_ascii_case(&day[..3]);
    let mut days = DAY_NAMES.into_iter().zip(Weekday::Monday.cycle_forward());
    days.find_map(|(name, day)| names(name).then_some(day))
        .ok_or_else(|| format!("invalid day {text:?}: use a form like Sat or saturday"))
}

/// Minutes since midnight.
fn minutes(text: &str) -> Result<i32, String> {
    let parts = text.split_once(':').filter(|(_, minute)| minute.len() == 2);
    match parts.map(|(hour, minute)| (hour.parse(), minute.parse())) {
        Some((Ok(hour @ 0..24), Ok(minute @ 0..60))) => Ok(hour * 60 + minute),
        Some((Ok(24), Ok(0))) => Ok(24 * 60),
        _ => Err(format!(
            "invalid time of day {text:?}: use a form like \"22:00\""
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(text: &str) -> Window {
        let words: Vec<_> = text.split(' ').map(str::to_owned).collect();
        Window {
            start: words[0].clone(),
            end: words[1].clone(),
            time_zone: Some(words[2].clone()),
            days: words[3..].to_vec(),
        }
    }

    #[test]
    fn openings_cross_midnight_and_daylight_saving() {
        let night = "22:00 04:00 Europe/Berlin Sat";
        let swallowed = "02:00 03:00 Europe/Berlin sunday";
        #[rustfmt::skip]
        let cases = [
            (night, "2026-01-07T12:00", "2026-01-10T21:00", "2026-01-11T03:00"),
            (night, "2026-01-11T02:59", "2026-01-10T21:00", "2026-01-11T03:00"),
            (night, "2026-01-11T03:00", "2026-01-17T21:00", "2026-01-18T03:00"),
            (night, "2026-03-28T12:00", "2026-03-28T21:00", "2026-03-29T02:00"),
            (night, "2026-10-24T12:00", "2026-10-24T20:00", "2026-10-25T03:00"),
            (swallowed, "2026-03-23T12:00", "2026-04-05T00:00", "2026-04-05T01:00"),
            ("0:00 24:00 UTC", "2026-01-07T12:00", "2026-01-07T00:00", "2026-01-08T00:00"),
            ("06:00 06:00 UTC WED", "2026-01-08T05:00", "2026-01-07T06:00", "2026-01-08T06:00"),
        ];
        let at = |text: &str| format!("{text}Z").parse::<Timestamp>().unwrap();
        for (text, now, start, end) in cases {
            let opening = window(text).opening(at(now));
            assert_eq!(opening, Ok(at(start)..at(end)), "{text} at {now}");
        }
    }

    #[test]
    fn a_malformed_window_names_its_fault() {
        for (text, named) in [
            ("22:00 04:00 Mars/Olympus", "Mars/Olympus"),
            ("22:00 04:00 UTC Caturday", "Caturday"),
            ("10pm 04:00 UTC", "10pm"),
            ("22:00 24:01 UTC", "24:01"),
        ] {
            let error = window(text).opening(Timestamp::UNIX_EPOCH).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
