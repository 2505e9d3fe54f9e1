//! Values that check themselves as they are read, so that the parser can point at a wrong one.

use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use dripgate_core::{Amount, Money, Priority, Share, Tokens};
use dripgate_wire::catalog::{Tier, dollars};
use dripgate_wire::platform::Platform;
use jiff::tz::TimeZone;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Value;

use crate::OnStoreFailure;
use crate::values::{
    format_duration, nearest, parse_address, parse_duration, parse_priority, parse_share,
    parse_tier,
};

/// The name of an organization, a workspace or an upstream.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Name, Self::Error> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let valid = (1..=64).contains(&name.len()) && name.bytes().all(allowed);
        valid.then_some(Name(name)).ok_or("a name is 1 to 64 letters, digits, `-`, `_` or `.`")
    }
}

/// A value that is written as a string.
pub struct Text<T>(pub T);

pub trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

impl<'de, T: FromText> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // Any other type reads as no text, so that the error says what the text should be.
        let value = Value::deserialize(input)?;
        T::from_text(value.as_str().unwrap_or_default()).map(Text).map_err(Error::custom)
    }
}

macro_rules! from_text {
    ($($type:ty => $parse:expr,)*) => {$(
        impl FromText for $type {
            fn from_text(text: &str) -> Result<Self, String> {
                $parse(text)
            }
        }
    )*};
}

from_text! {
    Duration => parse_duration,
    Label => parse_label,
    OnStoreFailure => parse_on_store_failure,
    PathBuf => parse_path,
    Priority => parse_priority,
    Provider => parse_provider,
    Share => parse_share,
    SocketAddr => parse_address,
    Tier => parse_tier,
    TimeZone => parse_time_zone,
}

fn parse_on_store_failure(text: &str) -> Result<OnStoreFailure, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "share" => Ok(OnStoreFailure::Share),
        "refuse" => Ok(OnStoreFailure::Refuse),
        _ => Err(r#"expected "share" or "refuse""#.into()),
    }
}

fn parse_path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() { Err("expected a path".into()) } else { Ok(text.into()) }
}

/// The value of `platform`.
#[derive(Clone, Copy)]
pub enum Provider {
    Platform(Platform),
    Emulator,
}

fn parse_provider(text: &str) -> Result<Provider, String> {
    if text.trim().eq_ignore_ascii_case("emulator") {
        return Ok(Provider::Emulator);
    }
    text.parse().map(Provider::Platform).map_err(|expected| format!("{expected} or emulator"))
}

/// A region, a project or a workspace id. It becomes part of a host name, a path or a header.
pub struct Label(pub String);

fn parse_label(text: &str) -> Result<Label, String> {
    let text = text.trim();
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    let starts_well = text.starts_with(|first: char| first.is_ascii_alphanumeric());
    let valid = starts_well && text.len() <= 128 && text.bytes().all(allowed);
    let expected = "expected an id of up to 128 letters, digits, `-`, `_`, `.` or `:`";
    valid.then(|| Label(text.to_owned())).ok_or_else(|| expected.into())
}

/// An upstream's name for a model.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct ModelId(pub String);

impl TryFrom<String> for ModelId {
    type Error = &'static str;

    fn try_from(id: String) -> Result<ModelId, Self::Error> {
        let id = id.trim();
        let valid = (1..=2_048).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic());
        let expected = "expected the upstream's name for the model, with no spaces";
        valid.then(|| ModelId(id.to_owned())).ok_or(expected)
    }
}

fn parse_time_zone(text: &str) -> Result<TimeZone, String> {
    TimeZone::get(text).map_err(|_| {
        let known: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        match nearest(text, known.iter().map(String::as_str)) {
            _ if known.is_empty() => "this system has no time zone database; install tzdata".into(),
            Some(near) => format!("unknown time zone; did you mean `{near}`?"),
            None => r#"expected a time zone such as "Europe/Paris""#.into(),
        }
    })
}

/// A duration between two bounds, which are in milliseconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Text<Duration>")]
pub struct Period<const MIN: u64, const MAX: u64>(pub Duration);

impl<const MIN: u64, const MAX: u64> TryFrom<Text<Duration>> for Period<MIN, MAX> {
    type Error = String;

    fn try_from(Text(duration): Text<Duration>) -> Result<Self, String> {
        let [min, max] = [MIN, MAX].map(Duration::from_millis);
        (min..=max).contains(&duration).then_some(Period(duration)).ok_or_else(|| {
            format!("expected a duration from {} to {}", format_duration(min), format_duration(max))
        })
    }
}

/// The length of a lease. The store counts leases in seconds, so a fraction would be lost.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Period<1_000, 3_600_000>")]
pub struct Lease(pub Duration);

impl TryFrom<Period<1_000, 3_600_000>> for Lease {
    type Error = &'static str;

    fn try_from(Period(duration): Period<1_000, 3_600_000>) -> Result<Lease, Self::Error> {
        if duration.subsec_nanos() != 0 {
            return Err(r#"expected a whole number of seconds, such as "10s""#);
        }
        Ok(Lease(duration))
    }
}

/// A per-minute figure or a share.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Figure(Amount);

impl TryFrom<Value> for Figure {
    type Error = String;

    fn try_from(value: Value) -> Result<Figure, String> {
        if let Some(text) = value.as_str().filter(|text| text.contains('%')) {
            return parse_share(text).map(|share| Figure(Amount::Share(share)));
        }
        let figure = whole_number(&value).filter(|&figure| figure <= Tokens::MAX);
        figure.map(|figure| Figure(Amount::PerMinute(figure))).ok_or_else(|| {
            r#"expected a whole number from 0 to 10^12 without quotes, or a share such as "40%""#
                .into()
        })
    }
}

impl From<Figure> for Amount {
    fn from(figure: Figure) -> Amount {
        figure.0
    }
}

/// A quota, which has nothing above it to be a share of.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct PerMinute(pub u64);

impl TryFrom<Value> for PerMinute {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<PerMinute, Self::Error> {
        let figure = whole_number(&value).filter(|figure| (1..=Tokens::MAX).contains(figure));
        figure.map(PerMinute).ok_or("expected a whole number from 1 to 10^12 without quotes")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Count(pub u32);

impl TryFrom<Value> for Count {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Count, Self::Error> {
        match whole_number(&value) {
            Some(count @ 1..=1_000_000) => Ok(Count(count as u32)),
            _ => Err("expected a whole number from 1 to 1_000_000"),
        }
    }
}

/// `2e6` is a float to TOML, but a whole number to people.
fn whole_number(value: &Value) -> Option<u64> {
    match *value {
        Value::Integer(number) => number.try_into().ok(),
        Value::Float(number) if number >= 0.0 && number.fract() == 0.0 => Some(number as u64),
        _ => None,
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
pub struct Dollars(#[serde(deserialize_with = "dollars")] pub Money);

/// A table of settings, `true` for their defaults, or `false`.
#[derive(Default)]
pub struct Switch<T>(pub Option<T>);

// An untagged enum would lose the place of an error inside the table.
impl<'de, T: Default + Deserialize<'de>> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(SwitchVisitor(PhantomData))
    }
}

struct SwitchVisitor<T>(PhantomData<T>);

impl<'de, T: Default + Deserialize<'de>> Visitor<'de> for SwitchVisitor<T> {
    type Value = Switch<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true, false or a table")
    }

    fn visit_bool<E: Error>(self, on: bool) -> Result<Switch<T>, E> {
        Ok(Switch(on.then(T::default)))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Switch<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(|settings| Switch(Some(settings)))
    }
}
