//! Kubernetes quantities and Go durations, as the kubelet reads them.

/// The value of a quantity such as `500m`, `1.5Gi` or `1e3`.
pub fn quantity(text: &str) -> Option<f64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text.strip_suffix(suffix)?.parse().ok()?;
    let rank = |suffixes: &[&str]| suffixes.iter().position(|s| *s == suffix).map(|i| i as i32);
    let scale = if let Some(rank) = rank(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        1024f64.powi(rank)
    } else if let Some(rank) = rank(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        1000f64.powi(rank - 3)
    } else {
        10f64.powi(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
    };
    Some(number * scale).filter(|value| value.is_finite())
}

/// The seconds in a duration such as `1m30s`. Go knows no days, and no spaces.
pub fn seconds(text: &str) -> Option<f64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0.0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        total += number.parse::<f64>().ok()? * scale;
        rest = tail;
        if rest.is_empty() {
            return (total < i64::MAX as f64 / 1e9).then_some(sign * total);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_follow_kubernetes() {
        for (text, value) in [("1.5Ki", 1536.0), ("500m", 0.5), ("1e3", 1e3), ("-1", -1.0)] {
            assert_eq!(quantity(text), Some(value), "{text}");
        }
        for bad in [
            "", "Gi", "1GB", "1 Gi", "1gi", "1K", "inf", "1e999", "1.2.3",
        ] {
            assert_eq!(quantity(bad), None, "{bad}");
        }
    }

    #[test]
    fn durations_follow_go() {
        for (text, value) in [("1m30s", 90.0), ("0", 0.0), ("1.5h", 5400.0), ("-2s", -2.0)] {
            assert_eq!(seconds(text), Some(value), "{text}");
        }
        for bad in ["", "5", "1d", "1m 30s", "s", "PT1S", "9999999h"] {
            assert_eq!(seconds(bad), None, "{bad}");
        }
    }
}
