//! The names of samples, which a file holds as numbers where that changes none of them.

use itertools::Itertools;

use super::{Variable, short_name};
use crate::data::array::Array;

/// How a variable is written, if not as floats.
#[derive(Clone)]
pub(in crate::data) enum Names {
    Integers(Vec<i64>),
    Texts(Vec<String>),
}

/// Whether the text in an array of this name is worth reading.
pub(super) fn may_name_samples(array: &str) -> bool {
    short_name(array) == "sample"
}

impl Variable<'_> {
    /// The coordinates of a `dimension` whose indices have these `names`.
    pub fn of_names(names: &[String], dimension: String) -> Self {
        // 007 is not 7, and nor is a long serial number the nearest float.
        let number = |name: &String| {
            name.parse().ok().filter(|own: &f64| own.is_finite() && own.to_string() == *name)
        };
        let numbers: Option<Vec<f64>> = names.iter().map(number).collect();
        let integers = || names.iter().map(|name| name.parse()).try_collect().ok();
        let own = match numbers {
            Some(_) => integers().map(Names::Integers),
            None => Some(Names::Texts(names.to_vec())),
        };
        let numbers = numbers.unwrap_or_else(|| vec![f64::NAN; names.len()]);
        let real = Array::owning(ndarray::Array1::from(numbers).into_dyn());
        Self { dimensions: vec![dimension], names: own, ..real.into() }
    }
}

/// Each text as codes, with `filler` after it up to the length of the longest, and that length.
pub(super) fn padded<T: Copy>(
    texts: &[String],
    encode: impl Fn(&str) -> Vec<T>,
    filler: T,
) -> (Vec<Vec<T>>, usize) {
    let mut rows = texts.iter().map(|text| encode(text)).collect_vec();
    let width = rows.iter().map(Vec::len).fold(1, usize::max);
    rows.iter_mut().for_each(|row| row.resize(width, filler));
    (rows, width)
}
