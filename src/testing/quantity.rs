//! Resource quantities, and the one spelling that the server stores for each.

use std::fmt;

const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// How a quantity was written: as in `1k`, `1Ki` or `1e3`. The stored spelling keeps the notation
/// where it can.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Notation {
    Decimal,
    Binary,
    Exponent,
}

#[derive(Debug)]
pub(super) struct Quantity {
    /// The absolute value, in thousandths. It is rounded up, as the server does in a list of
    /// resources.
    pub(super) thousandths: u128,
    negative: bool,
    notation: Notation,
}

impl Quantity {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix = unsigned
            .trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
        let number = unsigned.strip_suffix(suffix)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

        let position = |suffixes: &[&str]| {
            (0..).zip(suffixes).find(|(_, known)| **known == suffix).map(|(at, _)| at)
        };
        let (notation, factor, exponent) = if let Some(step) = position(&DECIMAL_SUFFIXES) {
            (Notation::Decimal, 1, i64::from(step) * 3 - 9)
        } else if let Some(step) = position(&BINARY_SUFFIXES) {
            (Notation::Binary, 1024_u128.pow(step), 0)
        } else {
            (Notation::Exponent, 1, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into())
        };
        let exponent = exponent + 3 - i64::try_from(fraction.len()).ok()?;
        let scale = 10_u128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
        let scaled = digits.checked_mul(factor)?;
        let thousandths =
            if exponent < 0 { scaled.div_ceil(scale) } else { scaled.checked_mul(scale)? };
        Some(Self { thousandths, negative: text.starts_with('-'), notation })
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.thousandths == 0 {
            return f.write_str("0");
        }
        let sign = if self.negative { "-" } else { "" };
        if self.notation == Notation::Binary
            && self.thousandths >= 1_024_000
            && self.thousandths.is_multiple_of(1000)
        {
            let (number, _, suffix) =
                largest_exact_unit(self.thousandths / 1000, 1024, &BINARY_SUFFIXES);
            return write!(f, "{sign}{number}{suffix}");
        }
        let (number, step, suffix) =
            largest_exact_unit(self.thousandths, 1000, &DECIMAL_SUFFIXES[2..]);
        match step * 3 - 3 {
            exponent if self.notation == Notation::Exponent && exponent != 0 => {
                write!(f, "{sign}{number}e{exponent}")
            }
            _ => write!(f, "{sign}{number}{suffix}"),
        }
    }
}

fn largest_exact_unit(
    number: u128,
    base: u128,
    suffixes: &[&'static str],
) -> (u128, i64, &'static str) {
    let units = (0_u32..).zip(suffixes).map(|(step, suffix)| (base.pow(step), step, *suffix));
    let largest = units.take_while(|(unit, ..)| number.is_multiple_of(*unit)).last();
    largest.map_or((number, 0, ""), |(unit, step, suffix)| (number / unit, step.into(), suffix))
}
