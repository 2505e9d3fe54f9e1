//! A trace's times: dates as people spell them, Unix times, and offsets from the start.

use dripgate_core::Time;
use jiff::Timestamp;
use jiff::civil::{self, Date};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

const DATES: [&str; 12] = [
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%a, %d %b %Y",
];
/// Day first, and month first.
const TWO_WAY_DATES: [[&str; 2]; 3] =
    [["%d/%m/%Y", "%m/%d/%Y"], ["%d/%m/%y", "%m/%d/%y"], ["%d-%m-%Y", "%m-%d-%Y"]];
const CLOCKS: [&str; 6] =
    ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f %:z", "%H:%M:%S%.f %z"];

/// Unix time in seconds passed this in 2001, and no offset is as large.
const LEAST_UNIX_TIME: f64 = 1e9;
/// The start of the year 2200.
const LATEST: Time = Time::from_secs(7_258_118_400);
const EXPECTED: &str = "expected a time such as 2026-01-31 09:30:00.250, or a number of seconds";

/// Nanoseconds to the unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Unit(u32);

impl Unit {
    const SECONDS: Unit = Unit(1_000_000_000);
    pub const MILLISECONDS: Unit = Unit(1_000_000);
    const MICROSECONDS: Unit = Unit(1_000);
    const NANOSECONDS: Unit = Unit(1);
    /// How a column's name may end.
    pub const SUFFIXES: [(&str, Unit); 9] = [
        ("s", Unit::SECONDS),
        ("sec", Unit::SECONDS),
        ("secs", Unit::SECONDS),
        ("seconds", Unit::SECONDS),
        ("ms", Unit::MILLISECONDS),
        ("millis", Unit::MILLISECONDS),
        ("milliseconds", Unit::MILLISECONDS),
        ("us", Unit::MICROSECONDS),
        ("ns", Unit::NANOSECONDS),
    ];

    fn of_unix_time(number: f64) -> Option<Unit> {
        let units = [Unit::NANOSECONDS, Unit::MICROSECONDS, Unit::MILLISECONDS, Unit::SECONDS];
        units.into_iter().find(|unit| unit.micros(number) >= Unit::SECONDS.micros(LEAST_UNIX_TIME))
    }

    fn micros(self, number: f64) -> i64 {
        (number * (f64::from(self.0) / 1e3)).round() as i64
    }
}

#[derive(Default)]
pub(super) struct Clock {
    /// What the first row showed: the unit of its number, or `None` for a date.
    kind: Option<Option<Unit>>,
    assumes_seconds: bool,
    is_month_first: Option<bool>,
    /// Rows of one day follow each other, so most need no search for a spelling.
    last_date: Option<(String, Date)>,
}

impl Clock {
    /// `stated` is the unit that the column's name gives, and `usual` that of the format.
    pub fn read(
        &mut self,
        text: &str,
        stated: Option<Unit>,
        usual: Option<Unit>,
    ) -> Result<Time, String> {
        let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
        let kind = *self.kind.get_or_insert_with(|| {
            let known = stated.or(Unit::of_unix_time(number?)).or(usual);
            self.assumes_seconds = known.is_none();
            known.or(Some(Unit::SECONDS))
        });
        let micros = match (number, kind) {
            (Some(number), Some(unit)) => unit.micros(number),
            (None, None) => self.timestamp(text)?.as_microsecond(),
            (Some(_), None) => return Err("expected a date, as in the rows above".into()),
            (None, Some(_)) => return Err("expected a number, as in the rows above".into()),
        };
        time_of(micros)
    }

    pub fn note(&self) -> Option<String> {
        let note = "times are read as seconds; name the column `time_ms` if they are milliseconds";
        self.assumes_seconds.then(|| note.to_owned())
    }

    /// A time without an offset is taken as UTC.
    fn timestamp(&mut self, text: &str) -> Result<Timestamp, String> {
        let text = ["UTC", "GMT"].iter().find_map(|zone| text.strip_suffix(zone)).unwrap_or(text);
        let (date, time, offset) = match Pieces::parse(text.trim_end()) {
            Ok(iso) => (iso.date(), iso.time().ok_or(EXPECTED)?, iso.to_numeric_offset()),
            Err(_) => {
                let before_clock =
                    text.split_once(':').and_then(|(head, _)| head.rfind([' ', 'T']));
                let (date, clock) = text.split_at(before_clock.ok_or(EXPECTED)?);
                let (time, offset) = clock_time(clock[1..].trim_end_matches([' ', 'Z']))?;
                (self.date(date.trim_end_matches([' ', ',']))?, time, offset)
            }
        };
        let offset = offset.unwrap_or(Offset::UTC);
        offset.to_timestamp(date.to_datetime(time)).map_err(|_| EXPECTED.into())
    }

    fn date(&mut self, text: &str) -> Result<Date, String> {
        if let Some((_, date)) = self.last_date.as_ref().filter(|(last, _)| last == text) {
            return Ok(*date);
        }
        let parse = |format| Date::strptime(format, text).ok().filter(|date| date.year() >= 1970);
        let mut two_way = TWO_WAY_DATES.into_iter().map(|formats| formats.map(parse));
        let date = match two_way.find(|readings| *readings != [None, None]) {
            Some(readings) => self.choose(readings)?,
            None => DATES.into_iter().find_map(parse).ok_or(EXPECTED)?,
        };
        self.last_date = Some((text.to_owned(), date));
        Ok(date)
    }

    fn choose(&mut self, [day_first, month_first]: [Option<Date>; 2]) -> Result<Date, String> {
        const FIX: &str = "write dates as 2026-01-31";
        if day_first.is_none() || month_first.is_none() {
            self.is_month_first.get_or_insert(day_first.is_none());
        }
        let date = match self.is_month_first {
            Some(true) => month_first,
            Some(false) => day_first,
            None if day_first == month_first => day_first,
            None => return Err(format!("the day or the month may come first; {FIX}")),
        };
        date.ok_or_else(|| format!("rows above have day and month the other way round; {FIX}"))
    }
}

fn clock_time(text: &str) -> Result<(civil::Time, Option<Offset>), &'static str> {
    let parsed = CLOCKS.into_iter().find_map(|format| strtime::parse(format, text).ok());
    parsed.and_then(|parsed| Some((parsed.to_time().ok()?, parsed.offset()))).ok_or(EXPECTED)
}

pub(super) fn time_of(micros: i64) -> Result<Time, String> {
    let time = u64::try_from(micros).ok().map(Time::from_micros).filter(|&time| time < LATEST);
    time.ok_or_else(|| "a time may not be negative, before 1970 or after 2199".into())
}
