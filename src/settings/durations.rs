//! Times as settings and flags spell them. A bare number is refused, since `30` may mean seconds or days.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Error;

/// Reads a time as the settings do: a number with its unit, such as `90s`, `10m` or `30d`.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    let text = text.trim();
    if text != "0" {
        check_unit(text)?;
    }
    humantime::parse_duration(text)
        .map_err(|_| Error::input(format!("{text:?} is not a duration such as \"90s\" or \"30d\"")))
}

/// Reads an age past which something is deleted. It also refuses `0`, which may be meant as never, and the unit
/// `m`, which may be meant as months.
pub fn parse_age(text: &str) -> Result<Duration, Error> {
    check_unit(text.trim())?;
    let age = parse_duration(text)?;
    match text.trim().strip_suffix('m').filter(|number| number.trim().parse::<f64>().is_ok()) {
        Some(number) => {
            Err(Error::input(format!("{text} is ambiguous; write \"{number}min\" or \"{number}months\"")))
        }
        None => Ok(age),
    }
}

fn check_unit(text: &str) -> Result<(), Error> {
    match text.parse::<f64>() {
        Ok(_) => Err(Error::input(format!(
            "{text} has no unit; write \"{text}s\" for seconds or \"{text}d\" for days"
        ))),
        Err(_) => Ok(()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct HumanDuration(pub Duration);

/// A duration that [`parse_age`] reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Age(pub Duration);

fn read<'de, D: Deserializer<'de>>(
    deserializer: D,
    parse: fn(&str) -> Result<Duration, Error>,
) -> Result<Duration, D::Error> {
    let written = serde_json::Value::deserialize(deserializer)?;
    parse(&written.as_str().map_or(written.to_string(), str::to_owned)).map_err(serde::de::Error::custom)
}

impl Serialize for HumanDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

impl<'de> Deserialize<'de> for HumanDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer, parse_duration).map(Self)
    }
}

impl Serialize for Age {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}s", self.0.as_secs()))
    }
}

impl<'de> Deserialize<'de> for Age {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer, parse_age).map(Self)
    }
}
