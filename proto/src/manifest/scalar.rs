//! What an unquoted scalar means. This follows kubectl, which reads YAML 1.1:
//! `0644` is octal and `yes` is a boolean. A file then means the same offline
//! as through the API server.

use serde_json::Value;

pub fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| float(&text))
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix).ok();
    let size = size.filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') {
        0i64.checked_sub_unsigned(size).map(Value::from)
    } else {
        Some(size.into())
    }
}

/// A whole number reaches the API server as an integer.
fn float(text: &str) -> Option<Value> {
    let number = text.parse::<f64>().ok().filter(|n| n.is_finite())?;
    let whole = number.fract() == 0.0 && number.abs() < 1e15;
    Some(if whole {
        (number as i64).into()
    } else {
        number.into()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_mean_what_they_do_to_kubectl() {
        for (text, value) in [
            ("0644", json!(420)),
            ("0o644", json!(420)),
            ("0x1F", json!(31)),
            ("-1_000", json!(-1000)),
            ("0999", json!(999)),
            ("3.0", json!(3)),
            ("3.2", json!(3.2)),
            ("yes", json!(true)),
            ("Off", json!(false)),
            ("~", json!(null)),
        ] {
            assert_eq!(resolve(text), value, "{text}");
        }
        for text in ["3.2.0", "22:00", "0-3", "500m", "-inf", "++1", "0x", "yEs"] {
            assert_eq!(resolve(text), text);
        }
    }
}
