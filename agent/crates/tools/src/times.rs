//! The flags `--since` and `--until`, and times as a person reads and writes them.

use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

const EXAMPLES: &str = "expected a time such as 20m, 30d, yesterday, 2026-12, 2026-12-01, \
    \"2026-12-01 14:00\", 2026-12-01T14:00:00Z or a Unix time in seconds";
/// A smaller number is more likely a length without its unit, or a date without its dashes. A larger
/// one is in milliseconds.
const UNIX_TIMES: std::ops::Range<f64> = 1e8..1e11;

#[derive(clap::Args)]
pub struct WindowFlags {
    /// Start at this time, such as 30d or 2026-12-01 [default: all that is kept]
    ///
    /// A length such as 20m or 30d means that long ago. You can also give yesterday, a month, a
    /// date, an RFC 3339 time or a Unix time. A date means the start of that day in the local time
    /// zone.
    #[arg(long, value_name = "TIME", value_parser = parse_now, allow_hyphen_values = true)]
    pub since: Option<f64>,

    /// End just before this time, which is written as for --since
    #[arg(long, value_name = "TIME", value_parser = parse_now, allow_hyphen_values = true)]
    pub until: Option<f64>,
}

impl WindowFlags {
    pub fn check(&self) -> Result<()> {
        if let Some((since, until)) = self.since.zip(self.until) {
            let (from, to) = (show_local(since), show_local(until));
            ensure!(since < until, "--since ({from}) has to be earlier than --until ({to})");
        }
        Ok(())
    }
}

/// Gives `2026-12-01 14:00:00 CET`. A saved file can have a time that no calendar has.
pub fn show_local(seconds: f64) -> String {
    Timestamp::from_second(seconds as i64).map_or("?".into(), |time| {
        time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    })
}

fn parse_now(value: &str) -> Result<f64, String> {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    parse(value, now, &TimeZone::system()).ok_or_else(|| EXAMPLES.into())
}

fn parse(value: &str, now: f64, zone: &TimeZone) -> Option<f64> {
    let value = value.trim();
    if let Ok(number) = value.trim_start_matches('@').parse::<f64>() {
        return (number == 0.0 || UNIX_TIMES.contains(&number)).then_some(number);
    }
    let seconds = |time: Timestamp| time.as_duration().as_secs_f64();
    let local = |time: DateTime| zone.to_timestamp(time).ok().map(seconds);
    let today = || Some(zone.to_datetime(Timestamp::from_second(now as i64).ok()?).date());
    match value.to_lowercase().as_str() {
        "now" => return Some(now),
        "today" => return local(today()?.into()),
        "yesterday" => return local(today()?.yesterday().ok()?.into()),
        _ => {}
    }
    // This is how the reports print a time, so one can be pasted.
    let is_local_name = |(time, name): &(&str, &str)| {
        let zoned = time.parse::<DateTime>().and_then(|time| zone.to_zoned_datetime(time));
        zoned.is_ok_and(|zoned| zoned.strftime("%Z").to_string() == *name)
    };
    let value = value.rsplit_once(' ').filter(is_local_name).map_or(value, |(time, _)| time);
    if let Ok(time) = value.replace(" UTC", "Z").parse() {
        return Some(seconds(time));
    }
    if let Ok(time) =
        value.parse().or_else(|_| format!("{value}-01").parse::<Date>().map(Into::into))
    {
        return local(time);
    }
    let length = value.trim_start_matches('-').trim_end_matches("ago");
    Some((now - crate::flag_values::duration(length)?.as_secs_f64()).max(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-12-01 00:00 UTC.
    const DECEMBER: f64 = 1_796_083_200.0;
    const HOUR: f64 = 3600.0;

    fn parsed(value: &str) -> Option<f64> {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        parse(value, DECEMBER + 36.0 * HOUR, &berlin).map(|time| (time - DECEMBER) / HOUR)
    }

    #[test]
    fn a_time_can_be_written_in_many_ways() {
        for (value, hours) in [
            ("now", 36.0),
            ("30m", 35.5),
            ("1d", 12.0),
            ("-1h30m", 34.5),
            ("2 hours ago", 34.0),
            ("Today", 23.0),
            ("yesterday", -1.0),
            ("2026-12", -1.0),
            (" 2026-12-01 ", -1.0),
            ("2026-12-01 14:00", 13.0),
            ("2026-12-01T14:00:00", 13.0),
            ("2026-12-01 14:00:00 CET", 13.0),
            ("2026-12-01 14:00:00 UTC", 14.0),
            ("2026-12-01T14:00:00Z", 14.0),
            ("2026-12-01T14:00:00-05:00", 19.0),
            ("1796083200", 0.0),
            ("@1796086800.0", 1.0),
            ("0", -DECEMBER / HOUR),
            ("100y", -DECEMBER / HOUR),
        ] {
            assert_eq!(parsed(value), Some(hours), "{value}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for value in [
            "",
            "30",
            "20261201",
            "1796083200000",
            "nan",
            "01/12/2026",
            "2026-02-30",
            "--json",
            "2026-12-01 14:00 EST",
        ] {
            assert_eq!(parsed(value), None, "{value}");
        }
    }
}
