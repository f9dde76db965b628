//! Reads dates as files and services write them, into the form of [`Document::published`](crate::Document::published).

use std::sync::LazyLock;

use chrono::{DateTime, Datelike, Months, NaiveDate, TimeDelta, Utc};
use regex::Regex;

/// The fields that date a record, best first, without their capitals and punctuation.
#[rustfmt::skip]
const FIELDS: [&str; 17] = [
    "published", "date", "publisheddate", "publishedat", "publishedon", "publishedtime", "publicationdate", "publishdate",
    "datepublished", "pubdate", "issued", "pageage", "created", "createdat", "datecreated", "publicationyear", "year",
];
#[rustfmt::skip]
const DAY_FORMATS: [&str; 13] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%Y年%m月%d日", "%B %d, %Y", "%B %d %Y", "%A, %B %d, %Y",
    "%d %B %Y", "%d %B, %Y", "%d-%B-%Y", "%A, %d %B %Y", "%Y %B %d",
];
const MONTH_FORMATS: [&str; 6] = ["%Y-%m", "%Y/%m", "%m/%Y", "%Y年%m月", "%B %Y", "%Y %B"];

/// Matches what `chrono` cannot read: the endings of `9th`, `Sept` and `Mar.`.
static ENDINGS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([0-9])(?:st|nd|rd|th)\b|\b(Sep)t\b\.?|([A-Za-z]{3})\.").expect("the pattern is valid")
});

/// Reads a day, a month or a year. A time after the day is ignored, so the day is that of the source's own time zone.
pub(crate) fn parse(written: &str) -> Option<String> {
    let written = written.trim();
    if written.bytes().all(|byte| byte.is_ascii_digit()) {
        return from_digits(written);
    }
    let written = ENDINGS.replace_all(written, "$1$2$3");
    let day = |format: &str| {
        let (day, rest) = NaiveDate::parse_and_remainder(&written, format).ok()?;
        Some(day).filter(|day| is_plausible(day) && !rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let month = |format: &str| {
        let first = NaiveDate::parse_from_str(&format!("{written}|1"), &format!("{format}|%d")).ok();
        Some(first.filter(is_plausible)?.format("%Y-%m").to_string())
    };
    // `03/04/2024` is in March or in April, so it tells only the year.
    let either_order = |separator: char| {
        let day_first = day(&format!("%d{separator}%m{separator}%Y"));
        let month_first = day(&format!("%m{separator}%d{separator}%Y"));
        covering(day_first.or(month_first)?, month_first.or(day_first)?)
    };
    let exact = DAY_FORMATS.into_iter().find_map(day).map(|day| day.to_string());
    exact
        .or_else(|| ['/', '-'].into_iter().find_map(either_order))
        .or_else(|| MONTH_FORMATS.into_iter().find_map(month))
}

/// Reads `2024`, `20240309`, or Unix time in seconds or milliseconds.
fn from_digits(digits: &str) -> Option<String> {
    let number: i64 = digits.parse().ok()?;
    let day = match digits.len() {
        4 => return day_range(digits).filter(|(first, _)| is_plausible(first)).map(|_| digits.to_owned()),
        8 => NaiveDate::parse_from_str(digits, "%Y%m%d").ok()?,
        10 => DateTime::from_timestamp(number, 0)?.date_naive(),
        13 => DateTime::from_timestamp_millis(number)?.date_naive(),
        _ => return None,
    };
    is_plausible(&day).then(|| day.to_string())
}

/// Rules out two-digit years, and placeholders such as `0001-01-01` and `9999-12-31`.
fn is_plausible(day: &NaiveDate) -> bool {
    (1000..2200).contains(&day.year())
}

/// Reads an age such as `3 days ago`. Weeks, months and years are rounded down, so they give only a month or a year.
pub(crate) fn from_age(written: &str, now: DateTime<Utc>) -> Option<String> {
    let (count, unit) = written.trim().strip_suffix(" ago")?.split_once(' ')?;
    let count = i32::from(count.parse::<u16>().ok()?);
    let (unit, rounding) = match unit.trim_end_matches('s') {
        "min" | "minute" => (TimeDelta::minutes(1), 0),
        "hour" => (TimeDelta::hours(1), 0),
        "day" => (TimeDelta::days(1), 0),
        "week" => (TimeDelta::weeks(1), 1),
        "month" => (TimeDelta::hours(730), 1),
        "year" => (TimeDelta::days(365), 1),
        _ => return None,
    };
    let day = |count: i32| Some(now.checked_sub_signed(unit * count)?.date_naive()).filter(is_plausible);
    covering(day(count + rounding)?, day(count)?)
}

/// Returns the day, month or year that holds both days, if there is one.
fn covering(one: NaiveDate, other: NaiveDate) -> Option<String> {
    ["%Y-%m-%d", "%Y-%m", "%Y"].into_iter().find_map(|format| {
        let written = one.format(format).to_string();
        (written == other.format(format).to_string()).then_some(written)
    })
}

/// Returns the date in the best of these named fields that has one.
pub(crate) fn in_fields<'a, V: AsRef<str>>(fields: impl IntoIterator<Item = (&'a str, V)>) -> Option<String> {
    let dated = |(name, value): (&str, V)| Some((field_rank(name)?, parse(value.as_ref())?));
    fields.into_iter().filter_map(dated).min_by_key(|(rank, _)| *rank).map(|(_, date)| date)
}

/// Whether a field of this name holds a date of publication.
pub(crate) fn is_field(name: &str) -> bool {
    field_rank(name).is_some()
}

fn field_rank(name: &str) -> Option<usize> {
    let letters = || name.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase());
    FIELDS.iter().position(|field| field.chars().eq(letters()))
}

/// Returns the preferred date, unless it is missing or the other one lies within it.
pub(crate) fn refined(preferred: Option<String>, other: Option<String>) -> Option<String> {
    other.filter(|other| other.starts_with(preferred.as_deref().unwrap_or_default())).or(preferred)
}

/// Returns the first and last day of a year, a month or a day.
pub(crate) fn day_range(date: &str) -> Option<(NaiveDate, NaiveDate)> {
    let (padding, months) = match date.len() {
        4 => ("-01-01", 12),
        7 => ("-01", 1),
        10 => ("", 0),
        _ => return None,
    };
    let padded = format!("{date}{padding}");
    let first = padded.parse::<NaiveDate>().ok().filter(|first| first.to_string() == padded)?;
    let last = if months == 0 { first } else { first.checked_add_months(Months::new(months))?.pred_opt()? };
    Some((first, last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_common_way_to_write_a_day_is_read() {
        for written in [
            "2024-09-21",
            "2024-09-21T23:30:00-08:00",
            "2024-9-21 10:00",
            "2024/09/21",
            "21.09.2024",
            "21/09/2024",
            "9/21/2024 4:00 PM",
            "21-Sep-2024",
            "Sept. 21st, 2024",
            "Saturday, September 21, 2024",
            "Sat, 21 Sep 2024 10:00:00 GMT",
            "2024 Sep 21",
            "2024年9月21日",
            "20240921",
            "1726920000",
            "1726920000000",
        ] {
            assert_eq!(parse(written).as_deref(), Some("2024-09-21"), "{written}");
        }
    }

    #[test]
    fn a_date_is_no_more_exact_than_it_was_written() {
        for written in ["2024-03", "March 2024", "2024 Mar", "2024/3", "03/2024"] {
            assert_eq!(parse(written).as_deref(), Some("2024-03"), "{written}");
        }
        assert_eq!(parse("03/04/2024").as_deref(), Some("2024"));
        for written in
            ["", "N/A", "true", "0001-01-01T00:00:00", "9999", "21.07.24", "2023-02-30", "12", "2024-03-091"]
        {
            assert_eq!(parse(written), None, "{written}");
        }
    }

    #[test]
    fn an_age_gives_the_period_that_it_must_lie_in() {
        let now = "2024-09-21T03:00:00Z".parse().unwrap();
        let ages = ["5 hours ago", "3 days ago", "1 week ago", "2 months ago", "2 years ago", "long ago"];
        let dates = ages.map(|age| from_age(age, now).unwrap_or_default());
        assert_eq!(dates, ["2024-09-20", "2024-09-18", "2024-09", "2024", "", ""]);
    }
}
