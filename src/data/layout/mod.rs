//! Works out what a file's arrays mean: which are coordinates and fields, and which axis is which.

mod axes;
mod coordinates;
mod dataset;
mod maps;
mod pairs;
mod roles;
mod samples;

use anyhow::{Context, Result, ensure};

use super::array::{Array, Span};
use super::formats::Variable;
pub(super) use axes::Axis;

/// A complex array with a smaller imaginary part than this, relative to its real part, is real.
const NEGLIGIBLE_IMAGINARY: f64 = 1e-5;

/// What a user says about a file whose layout is not plain. The default says nothing.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The fields and maps to read, each as its new name and its name in the file.
    pub fields: Vec<(String, String)>,
    /// An axis (`t`, `x`, `y` or `z`) with the name of its coordinates, or with `START:STEP`.
    pub coordinates: Vec<(String, String)>,
    /// The order of the fields' axes in the file, from `sample`, `t`, `x`, `y`, `z` and `field`.
    pub axes: Vec<String>,
    /// The indices to keep.
    pub selections: Vec<Selection>,
}

/// A range of indices along one axis, written `AXIS=START:STOP[:STRIDE]`.
#[derive(Clone, Debug)]
pub struct Selection {
    axis: Axis,
    start: usize,
    stop: usize,
    stride: usize,
}

impl std::str::FromStr for Selection {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write AXIS=START:STOP or AXIS=START:STOP:STRIDE, as in t=0:42";
        let (axis, range) = text.split_once('=').context(FORM)?;
        let parts: Vec<&str> = range.split(':').map(str::trim).collect();
        let number = |index: usize, default| match parts.get(index) {
            None | Some(&"") => Ok(default),
            Some(part) => part.parse().ok().context(FORM),
        };
        let (start, stop, stride) = (number(0, 0)?, number(1, usize::MAX)?, number(2, 1)?);
        ensure!(matches!(parts.len(), 2 | 3) && (1..=isize::MAX as usize).contains(&stride), FORM);
        Ok(Self { axis: axis.parse()?, start, stop, stride })
    }
}

impl Layout {
    /// What the user says of the coordinates of `axis`.
    fn given(&self, axis: Axis) -> Option<&str> {
        let given = self.coordinates.iter().rfind(|(own, _)| own.parse().ok() == Some(axis));
        given.map(|(_, name)| &**name)
    }

    /// The indices to keep of an `axis` that has `extent`.
    fn kept(&self, axis: Axis, extent: usize) -> Result<Span> {
        let Some(&Selection { start, stop, stride, .. }) =
            self.selections.iter().rfind(|selection| selection.axis == axis)
        else {
            return Ok((0..extent).into());
        };
        let stop = stop.min(extent);
        ensure!(start < stop, "--select keeps none of the {extent} indices of {axis}");
        Ok(Span { start, count: (stop - start).div_ceil(stride), step: stride.min(extent) })
    }
}

/// A real array under its name, or a complex one as `NAME_re` and `NAME_im`.
fn real_parts(name: &str, variable: Variable<'static>) -> Result<Vec<(String, Array<'static>)>> {
    let peak = |part: &Array<'_>| {
        part.blocks().try_fold(0.0, |peak, block| {
            anyhow::Ok(block?.into_iter().fold(peak, |peak, value: f64| value.abs().max(peak)))
        })
    };
    Ok(match variable {
        Variable { real, imaginary: Some(imaginary), .. }
            if peak(&imaginary)? > NEGLIGIBLE_IMAGINARY * peak(&real)? =>
        {
            vec![(format!("{name}_re"), real), (format!("{name}_im"), imaginary)]
        }
        Variable { real, .. } => vec![(name.to_owned(), real)],
    })
}
