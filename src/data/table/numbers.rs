//! Numbers as people type them, with a decimal point or a decimal comma.

use anyhow::{Context, Result, ensure};

/// What spreadsheets and people write for a missing value.
const MISSING: [&str; 10] = ["", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "\u{2013}"];
/// What can only stand between groups of digits.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

pub(super) fn is_missing(text: &str) -> bool {
    MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(text))
}

/// Whether `text` is whole thousands, such as 12,345 with the `mark` between its groups.
fn is_grouped(text: &str, mark: char) -> bool {
    let mut groups = text.trim_start_matches(['+', '-', '\u{2212}']).split(mark);
    let has_digits = |group: &str, counts: std::ops::RangeInclusive<usize>| {
        counts.contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    let begins =
        groups.next().is_some_and(|first| has_digits(first, 1..=3) && !first.starts_with('0'));
    begins && text.contains(mark) && groups.all(|group| has_digits(group, 3..=3))
}

/// The number, and its decimal mark if it has one. A lone mark is taken to be decimal.
fn parse(text: &str) -> Option<(f64, Option<char>)> {
    let mark = text.chars().rfind(|c| matches!(c, '.' | ','));
    let mark = mark.filter(|&mark| text.matches(mark).count() == 1);
    let (whole, fraction) = mark.and_then(|mark| text.split_once(mark)).unwrap_or((text, ""));
    let spacer = whole.chars().find(|c| matches!(c, '.' | ',') || SPACERS.contains(c));
    if spacer.is_some_and(|spacer| !is_grouped(whole, spacer)) {
        return None;
    }
    let plain = |c: char| match c {
        '\u{2212}' => '-',
        'd' | 'D' => 'e',
        other => other,
    };
    let digits = whole.chars().filter(|&c| Some(c) != spacer).chain(mark.map(|_| '.'));
    let value: f64 = digits.chain(fraction.chars()).map(plain).collect::<String>().parse().ok()?;
    value.is_finite().then_some((value, mark))
}

/// The decimal marks that a file's numbers show beyond doubt.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks {
    point: bool,
    comma: bool,
}

impl Marks {
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>) -> Self {
        let mut marks = Self::default();
        for text in cells {
            let is_news =
                (!marks.point && text.contains('.')) || (!marks.comma && text.contains(','));
            match is_news.then(|| parse(text)).flatten() {
                Some((_, Some('.'))) => marks.point |= !is_grouped(text, '.'),
                Some((_, Some(_))) => marks.comma |= !is_grouped(text, ','),
                _ => {}
            }
        }
        marks
    }

    pub fn number(self, text: &str) -> Result<f64> {
        if let Some(plain) =
            text.parse().ok().filter(|value: &f64| value.is_finite() && !self.comma)
        {
            return Ok(plain);
        }
        let (value, mark) =
            parse(text).with_context(|| format!("'{text}' is not a finite number"))?;
        let is_clear = |mark| !is_grouped(text, mark) || (mark == ',' && self.comma && !self.point);
        ensure!(
            mark.is_none_or(is_clear),
            "'{text}' could be {value} or {}; write all numbers with a decimal point and no marks between thousands",
            (1e3 * value).round()
        );
        Ok(value)
    }
}
