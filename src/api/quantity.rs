//! Parses a resource quantity. The server rewrites `0.5` as `500m`, so quantities must be compared
//! by value and not as text.

/// `text` in thousandths, rounded away from zero as the server rounds resources. `None` if `text`
/// is not a quantity, or if the calculation overflows an `i128`.
pub(crate) fn thousandths(text: &str) -> Option<i128> {
    let text = text.trim();
    let number_ends = text.find(|c: char| !matches!(c, '0'..='9' | '.' | '+' | '-'));
    let (number, suffix) = text.split_at(number_ends.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;

    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|unit| *unit == suffix);
    let decimal =
        ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|unit| *unit == suffix);
    let (factor, exponent) = match (binary, decimal) {
        (Some(step), _) => (1 << (10 * (step + 1)), 0),
        (_, Some(step)) => (1, 3 * step as i32 - 9),
        _ => (1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let exponent = exponent.checked_add(3)?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let (value, scale) =
        (digits.checked_mul(factor)?, 10_i128.checked_pow(exponent.unsigned_abs())?);
    match exponent {
        0.. => value.checked_mul(scale),
        _ => Some(value / scale + (value % scale).signum()),
    }
}

#[cfg(test)]
mod tests {
    use super::thousandths;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (a, b) in [
            ("1000m", "1"),
            ("0.5", "500m"),
            ("1024Mi", "1Gi"),
            ("1e3", "1k"),
            ("1.5Ki", "1536"),
            ("100u", "1m"),
        ] {
            assert!(thousandths(a).is_some() && thousandths(a) == thousandths(b), "{a} and {b}");
        }
        assert_ne!(thousandths("1M"), thousandths("1Mi"));
    }

    #[test]
    fn other_text_has_no_value() {
        for text in ["", "lots", "1Zi", "1.2.3", "1e99999999999", "9e99", "é"] {
            assert_eq!(thousandths(text), None, "{text}");
        }
    }
}
