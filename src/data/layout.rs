//! Works out which of a file's arrays are coordinates and fields, and which axis is which.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use ndarray::{ArrayD, Axis, Slice};

use super::dataset::mean_step;
use super::{Array, Arrays, Dataset, Grid};
use crate::progress::Progress;

/// A dataset's axes, in order.
const AXES: [&str; 4] = ["sample", "t", "x", "y"];
/// The names under which each axis's coordinates are found, in any letter case.
const COORDINATE_NAMES: [&[&str]; 4] =
    [&[], &["t", "tt", "time", "times"], &["x", "xx"], &["y", "yy"]];
/// A complex array with a smaller imaginary part than this, relative to its real part, is real.
const NEGLIGIBLE_IMAGINARY: f64 = 1e-5;

/// What a user says about a file whose layout is not plain. The default says nothing.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The fields to read, each as its new name and its name in the file.
    pub fields: Vec<(String, String)>,
    /// An axis (`t`, `x` or `y`) with the name of its coordinates, or with `START:STEP`.
    pub coordinates: Vec<(String, String)>,
    /// The order of the fields' axes in the file, from `sample`, `t`, `x` and `y`.
    pub axes: Vec<String>,
    /// The indices to keep.
    pub selections: Vec<Selection>,
}

/// A range of indices along one axis, written `AXIS=START:STOP[:STRIDE]`.
#[derive(Clone, Debug)]
pub struct Selection {
    axis: usize,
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
        Ok(Self { axis: axis_number(axis)?, start, stop, stride })
    }
}

fn axis_number(name: &str) -> Result<usize> {
    let number = AXES.iter().position(|axis| *axis == name.trim());
    number.with_context(|| format!("there is no axis '{name}'; the axes are {}", AXES.join(", ")))
}

/// How many axes are longer than one. MATLAB gives even vectors and scalars two axes.
fn long_axes(array: &Array) -> usize {
    array.real.shape().iter().filter(|&&extent| extent > 1).count()
}

/// A real array under its name, or a complex one as `NAME_re` and `NAME_im`.
pub(super) fn real_parts(
    name: &str,
    Array { real, imaginary }: Array,
) -> Vec<(String, ArrayD<f64>)> {
    let peak = |part: &ArrayD<f64>| part.fold(0.0, |peak, value| value.abs().max(peak));
    match imaginary.filter(|part| peak(part) > NEGLIGIBLE_IMAGINARY * peak(&real)) {
        Some(imaginary) => vec![(format!("{name}_re"), real), (format!("{name}_im"), imaginary)],
        None => vec![(name.to_owned(), real)],
    }
}

pub(super) fn take(arrays: &mut Arrays, name: &str) -> Result<Array> {
    let array = arrays.shift_remove(name);
    array.with_context(|| format!("it has no array '{name}', only {}", arrays.keys().join(", ")))
}

/// What is known of one axis's coordinates before the fields are seen.
enum Coordinates {
    Listed(Vec<f64>),
    Regular { start: f64, step: f64 },
    Unknown,
}

impl Layout {
    pub(super) fn arrange(
        &self,
        mut arrays: Arrays,
        is_matlab: bool,
        progress: &dyn Progress,
    ) -> Result<Dataset> {
        for (axis, _) in &self.coordinates {
            ensure!(axis_number(axis)? > 0, "samples have no coordinates");
        }
        let known: Vec<Coordinates> =
            (0..AXES.len()).map(|axis| self.take_coordinates(&mut arrays, axis)).try_collect()?;
        let (mut names, mut fields) = (Vec::new(), Vec::new());
        for (new, name) in self.field_names(&arrays)? {
            for (new, part) in real_parts(&new, take(&mut arrays, &name)?) {
                names.push((new, name.clone()));
                fields.push(part);
            }
        }
        ensure!(names.iter().map(|(new, _)| new).all_unique(), "two fields share a name");
        let shape = fields[0].shape().to_vec();
        if fields.iter().any(|field| field.shape() != shape) {
            let shapes =
                names.iter().zip(&fields).map(|((_, n), f)| format!("{n} {:?}", f.shape()));
            bail!("its arrays differ in shape ({}); pick some with --field", shapes.format(", "));
        }
        ensure!(!shape.contains(&0), "'{}' is empty", names[0].1);
        let order = self.axis_order(&shape, &known, is_matlab)?;

        let mut coordinates = Vec::new();
        for (axis, known) in known.into_iter().enumerate().skip(1) {
            let Some(place) = order.iter().position(|&other| other == axis) else { continue };
            let all = complete(axis, known, shape[place], &arrays, progress)?;
            let kept = ndarray::aview1(&all).slice_axis_move(Axis(0), self.slice(axis, all.len())?);
            coordinates.push(checked_coordinates(axis, kept.to_vec())?);
        }
        let grid = Grid { times: coordinates.remove(0), space: coordinates };

        let mut companions = |suffix: &str, extra_axes: usize| -> Result<Option<ArrayD<f64>>> {
            let parts: Option<Vec<_>> = (names.iter())
                .map(|(_, name)| arrays.shift_remove(&format!("{name}{suffix}")))
                .map(|array| array.map(|array| array.real))
                .collect();
            let fits = |part: &ArrayD<f64>| {
                let mut own = part.shape().to_vec();
                own.len() == shape.len() + extra_axes && {
                    own.drain(1..1 + extra_axes);
                    own == shape
                }
            };
            let usable = extra_axes == 0 || order.iter().copied().eq(0..order.len());
            let parts = parts.filter(|parts| usable && parts.iter().all(fits));
            parts.map(|parts| self.stack(&parts, &order)).transpose()
        };
        let (spread, draws) = (companions("_std", 0)?, companions("_draws", 1)?);
        let values = self.stack(&fields, &order)?;
        let fields = names.into_iter().map(|(name, _)| name).collect();
        Ok(Dataset { grid, fields, values, spread, draws, labels: Default::default() })
    }

    fn take_coordinates(&self, arrays: &mut Arrays, axis: usize) -> Result<Coordinates> {
        let name = match self.coordinates.iter().rfind(|(name, _)| name.trim() == AXES[axis]) {
            Some((_, given)) => given.clone(),
            None => {
                let usual = COORDINATE_NAMES[axis].iter().find_map(|usual| {
                    let named = arrays.iter().filter(|(name, _)| name.eq_ignore_ascii_case(usual));
                    let vectors = named.filter(|(_, array)| long_axes(array) <= 1);
                    vectors.max_by_key(|(name, _)| name == usual)
                });
                let Some((name, _)) = usual else { return Ok(Coordinates::Unknown) };
                name.clone()
            }
        };
        if let Some((Ok(start), Ok(step))) =
            name.split_once(':').map(|(a, b)| (a.parse(), b.parse()))
        {
            return Ok(Coordinates::Regular { start, step });
        }
        let array = take(arrays, &name)?;
        ensure!(long_axes(&array) <= 1, "the coordinates '{name}' must be a vector");
        let parts = real_parts(&name, array);
        ensure!(parts.len() == 1, "the coordinates '{name}' are complex");
        Ok(Coordinates::Listed(parts[0].1.iter().copied().collect()))
    }

    fn field_names(&self, arrays: &Arrays) -> Result<Vec<(String, String)>> {
        if !self.fields.is_empty() {
            return Ok(self.fields.clone());
        }
        let is_companion = |name: &str| {
            let owner = name.strip_suffix("_std").or(name.strip_suffix("_draws"));
            owner.is_some_and(|owner| arrays.contains_key(owner))
        };
        let candidates = arrays.iter().filter(|(name, a)| a.real.ndim() > 1 && !is_companion(name));
        let fields = candidates.max_set_by_key(|(_, array)| long_axes(array).min(2));
        ensure!(!fields.is_empty(), "it holds no array of numbers over both time and space");
        Ok(fields.into_iter().map(|(name, _)| (name.clone(), name.clone())).collect())
    }

    /// For each axis of a field in the file, its number in `AXES`.
    fn axis_order(
        &self,
        shape: &[usize],
        known: &[Coordinates],
        is_matlab: bool,
    ) -> Result<Vec<usize>> {
        let fits = |order: &Vec<usize>| {
            order.iter().zip(shape).all(|(&axis, &extent)| match &known[axis] {
                Coordinates::Listed(values) => values.len() == extent,
                _ => true,
            })
        };
        let lengths = known.iter().zip(AXES).filter_map(|(known, name)| match known {
            Coordinates::Listed(values) => Some(format!("{name} has {}", values.len())),
            _ => None,
        });
        let mismatch = format!("its fields have shape {shape:?}, but {}", lengths.format(" and "));
        if !self.axes.is_empty() {
            let order: Vec<usize> = self.axes.iter().map(|name| axis_number(name)).try_collect()?;
            ensure!(
                order.len() == shape.len()
                    && order.iter().all_unique()
                    && [1, 2].iter().all(|axis| order.contains(axis)),
                "--axes must name each axis of the shape {shape:?} once, t and x among them"
            );
            ensure!(fits(&order), "{mismatch}; check --axes");
            return Ok(order);
        }
        let has_y = matches!(&known[3], Coordinates::Listed(y) if shape.contains(&y.len()))
            || matches!(known[3], Coordinates::Regular { .. });
        let usual: Vec<usize> = match shape.len() {
            2 => vec![1, 2],
            3 if has_y => vec![1, 2, 3],
            3 | 4 => (0..shape.len()).collect(),
            _ => bail!("its fields have shape {shape:?}; expected ([sample,] t, x[, y])"),
        };
        // MATLAB's users have no usual order, so there the lengths alone must decide.
        if !is_matlab && fits(&usual) {
            return Ok(usual);
        }
        let readings = usual.iter().copied().permutations(usual.len()).filter(fits).collect_vec();
        let option =
            |order: &Vec<usize>| format!("--axes {}", order.iter().map(|&a| AXES[a]).join(","));
        match readings.as_slice() {
            [] => bail!("{mismatch}; name the coordinates with --coord"),
            [only] => Ok(only.clone()),
            _ => bail!(
                "the shape {shape:?} can be read in several ways; say which with {}",
                readings.iter().map(option).join(" or ")
            ),
        }
    }

    pub(super) fn slice(&self, axis: usize, extent: usize) -> Result<Slice> {
        let Some(&Selection { start, stop, stride, .. }) =
            self.selections.iter().rfind(|selection| selection.axis == axis)
        else {
            return Ok(Slice::from(..));
        };
        let stop = stop.min(extent);
        ensure!(start < stop, "--select keeps none of the {extent} indices of {}", AXES[axis]);
        Ok(Slice::from(start..stop).step_by(stride as isize))
    }

    /// Joins fields as `[sample, t, space..., field]`. Draws have one more axis, after the first.
    fn stack(&self, fields: &[ArrayD<f64>], order: &[usize]) -> Result<ArrayD<f64>> {
        let mut views = Vec::new();
        for field in fields {
            let extra_axes = field.ndim() - order.len();
            let mut view = field.view();
            if extra_axes == 0 {
                view =
                    view.permuted_axes((0..order.len()).sorted_by_key(|&i| order[i]).collect_vec());
            }
            if !order.contains(&0) {
                view = view.insert_axis(Axis(0));
            }
            for axis in 0..view.ndim() - extra_axes {
                let place = Axis(if axis == 0 { 0 } else { axis + extra_axes });
                view.slice_axis_inplace(place, self.slice(axis, view.len_of(place))?);
            }
            views.push(view);
        }
        let last = views[0].ndim();
        let mut stacked = ArrayD::zeros([views[0].shape(), &[views.len()]].concat());
        for (mut slot, view) in stacked.axis_iter_mut(Axis(last)).zip(&views) {
            slot.assign(view);
        }
        Ok(stacked)
    }
}

/// An axis's coordinates, now that its extent is known.
fn complete(
    axis: usize,
    known: Coordinates,
    extent: usize,
    unclaimed: &Arrays,
    progress: &dyn Progress,
) -> Result<Vec<f64>> {
    let name = AXES[axis];
    let (start, step) = match known {
        Coordinates::Listed(values) => return Ok(values),
        Coordinates::Regular { start, step } => (start, step),
        Coordinates::Unknown => {
            if let Some((likely, _)) =
                unclaimed.iter().find(|(_, array)| array.real.len() == extent)
            {
                bail!(
                    "it has no '{name}'; say --coord {name}={likely}, or --coord {name}=START:STEP"
                );
            }
            progress.note(&format!(
                "no coordinates for the {extent} points of {name}: taking 0, 1, 2, ... \
                 (set them with --coord {name}=START:STEP)"
            ));
            (0.0, 1.0)
        }
    };
    Ok((0..extent).map(|index| start + step * index as f64).collect())
}

fn checked_coordinates(axis: usize, values: Vec<f64>) -> Result<Vec<f64>> {
    let name = AXES[axis];
    ensure!(
        values.iter().all(|value| value.is_finite()),
        "{name} holds a value that is not finite"
    );
    if name == "t" {
        if let Some(at) = values.windows(2).position(|pair| pair[1] <= pair[0]) {
            bail!(
                "times must increase, but t[{}] = {} follows {}",
                at + 1,
                values[at + 1],
                values[at]
            );
        }
        return Ok(values);
    }
    let step = mean_step(&values);
    ensure!(values.len() > 1 && step != 0.0, "{name} needs at least two different values");
    // Loose enough for coordinates that were rounded to a few digits.
    let strays = |&i: &usize| (values[i] - values[0] - step * i as f64).abs() > 0.02 * step.abs();
    if let Some(at) = (0..values.len()).find(strays) {
        bail!("{name} is not evenly spaced at {name}[{at}] = {}; resample the data", values[at]);
    }
    Ok(values)
}
