//! Money, in integers.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

const NANOS_PER_DOLLAR: u64 = 1_000_000_000;

/// Billionths of a US dollar. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Money(u64);

impl Money {
    pub const ZERO: Money = Money(0);
    /// The largest amount that a file may state.
    pub const MAX_DOLLARS: u64 = 1_000_000_000;
    pub(crate) const LARGEST_CAP: Money = Money(Money::MAX_DOLLARS * NANOS_PER_DOLLAR);

    pub const fn from_nanos(nanos: u64) -> Money {
        Money(nanos)
    }

    /// `None` for a negative amount, one over [`Money::MAX_DOLLARS`], or one that is not a number.
    pub fn from_dollars(dollars: f64) -> Option<Money> {
        // Rounding to millionths first keeps a decimal such as 55.69 exact.
        let in_range = (0.0..=Money::MAX_DOLLARS as f64).contains(&dollars);
        in_range.then(|| Money((dollars * 1e6).round() as u64 * 1_000))
    }

    /// The amount for JSON and for plans. Sums are made of the exact amounts.
    pub fn as_dollars(self) -> f64 {
        self.0 as f64 / NANOS_PER_DOLLAR as f64
    }

    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

/// Dollars as an exact decimal with at least two places, or rounded to the formatter's precision.
impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut places = f.precision().unwrap_or(9).clamp(1, 9);
        let unit = 10u64.pow(9 - places as u32);
        let nanos = self.0.saturating_add(unit / 2);
        let mut fraction = nanos % NANOS_PER_DOLLAR / unit;
        while f.precision().is_none() && places > 2 && fraction.is_multiple_of(10) {
            fraction /= 10;
            places -= 1;
        }
        write!(f, "{}.{fraction:0places$}", nanos / NANOS_PER_DOLLAR)
    }
}

impl Add for Money {
    type Output = Money;

    fn add(self, other: Money) -> Money {
        Money(self.0.saturating_add(other.0))
    }
}

impl Sub for Money {
    type Output = Money;

    fn sub(self, other: Money) -> Money {
        Money(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Money) {
        *self = *self + other;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Money>>(amounts: I) -> Money {
        amounts.fold(Money::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_exact_decimals() {
        assert_eq!(Money::ZERO.to_string(), "0.00");
        assert_eq!(Money::from_nanos(3_441_390_000).to_string(), "3.44139");
        assert_eq!(Money::from_nanos(1).to_string(), "0.000000001");
        assert_eq!(format!("{:.2}", Money::from_nanos(1_995_000_000)), "2.00");
    }

    #[test]
    fn reads_dollars_without_binary_error() {
        assert_eq!(Money::from_dollars(55.69), Some(Money::from_nanos(55_690_000_000)));
        for bad in [-1.0, f64::NAN, f64::INFINITY, 2e9] {
            assert_eq!(Money::from_dollars(bad), None);
        }
    }
}
