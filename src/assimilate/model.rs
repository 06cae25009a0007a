//! An equation on a domain, and how its state differs from the data's frames.
//!
//! A state has the fields that the equation evolves. So it lacks the data's inputs, and it has the
//! rate of each field of second order in time, which the data may lack.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use itertools::{Itertools, iproduct, izip};
use ndarray::{Array2, ArrayView2, Axis, s};

use super::parameters::with_parameters;
use super::{Belief, Ensemble, Run, Space};
use crate::data::{Grid, Reading, Scaling};
use crate::gpu::Gpu;
use crate::pde::{End, Law, Parameter, Per, Refinement, Role, Scheme};

/// A line of up to so many points is cheap to solve on twice as many.
const COARSE: usize = 64;

/// Arrays over space, by name.
pub type Maps = IndexMap<String, Vec<f64>>;

/// An equation for the standardised fields on a grid.
#[derive(Clone)]
pub struct Model {
    pub(super) gpu: Gpu,
    pub(super) law: Law,
    /// The points of space, and the usual time between frames.
    pub(super) grid: Grid,
    /// The values of a state.
    pub(super) space: Space,
    /// How each of the law's variables is standardised.
    pub(super) scaling: Scaling,
    /// Each map, by its number as a variable.
    pub(super) maps: Vec<(usize, Vec<f64>)>,
    pub(super) refinement: Option<Rc<Refinement>>,
    /// Whether errors are known to grow under it.
    pub(super) is_unstable: bool,
    /// Which of the data's fields each variable is, and how many of those there are.
    columns: Vec<Option<usize>>,
    fields: usize,
}

/// The finer grid that `law` is better solved on, if any.
fn refinement(law: &Law, grid: &Grid) -> Option<Refinement> {
    // A first frame may jump to the value of an end, which leaves an error of second order.
    let is_dirichlet = |(field, side)| matches!(law.end(field, 0, side), Some(End::Value(_)));
    let may_jump = matches!(grid.points()[..], [points] if points <= COARSE)
        && law.scheme == Scheme::Best
        && !law.centred[0]
        && iproduct!(0..law.fields.len(), 0..2).any(is_dirichlet);
    let factor = if may_jump { 2.0 } else { 1.0 };
    (may_jump || Refinement::is_needed(law, grid)).then(|| Refinement::new(law, grid, factor, true))
}

impl Model {
    /// For a `law` that is [for the data](Law::for_data), whose `fields` have this `scaling`.
    pub fn new(
        gpu: &Gpu,
        law: Law,
        (grid, space): (&Grid, &Space),
        (fields, scaling): (&[String], &Scaling),
        maps: &Maps,
    ) -> Result<Self> {
        let (columns, names, points) =
            (law.columns(fields), law.names(), space.size() / space.fields);
        let evolved = columns[..law.fields.len()].iter().flatten().collect_vec();
        let masked =
            space.mask.chunks(space.fields).map(|own| evolved.iter().any(|&&field| own[field]));
        let masked = masked.collect_vec();
        for (variable, own) in law.parameters().filter(|own| own.1.per == Per::Point) {
            own.spread_over(points)
                .with_context(|| format!("{} does not fit the grid", names[variable]))?;
        }
        let moments =
            |(variable, column): (usize, &Option<usize>)| match (column, law.rate_of(variable)) {
                (Some(own), _) => scaling.0[*own],
                (None, Some(field)) => {
                    (0.0, columns[field].map_or(1.0, |own| scaling.0[own].1) / grid.frame_spacing())
                }
                (None, None) => (0.0, 0.0),
            };
        let mut scaling = Scaling(columns.iter().enumerate().map(moments).collect());
        let mut own_maps = Vec::new();
        for variable in (0..names.len()).filter(|&own| law.role(own) == Some(&Role::Map)) {
            let name = &names[variable];
            let map = maps.get(name).with_context(|| format!("the data has no map {name}"))?;
            let open = izip!(map, &masked).filter(|own| !own.1).map(|own| *own.0);
            let open = ndarray::Array1::from_iter(open);
            let mean = open.mean().unwrap_or(0.0);
            ensure!(mean.is_finite(), "the map {name} has gaps; it needs a value at every point");
            scaling.0[variable] = (mean, open.std(0.0));
            let filled = izip!(map, &masked).map(|(&own, &masked)| if masked { mean } else { own });
            own_maps.push((variable, filled.collect()));
        }
        let mask = masked.iter().flat_map(|&own| std::iter::repeat_n(own, law.fields.len()));
        Ok(Self {
            refinement: refinement(&law, grid).filter(|_| !masked.contains(&true)).map(Rc::new),
            gpu: gpu.clone(),
            grid: grid.clone(),
            space: Space { fields: law.fields.len(), mask: mask.collect(), ..space.clone() },
            scaling,
            maps: own_maps,
            is_unstable: false,
            columns,
            fields: fields.len(),
            law,
        })
    }

    /// The same with each parameter at the centre of its belief.
    pub(super) fn believing(&self, beliefs: &[Belief]) -> Self {
        let mut centres = beliefs.iter().map(|own| own.centre.clone());
        let law = with_parameters(self.law.clone(), |_, own| Parameter {
            per: own.per,
            values: centres.next().expect("there is a belief in each"),
            std: Vec::new(),
            is_guess: false,
        });
        Self { law, ..self.clone() }
    }

    /// Whether its maps are those of `other`, but for rounding.
    pub(super) fn has_maps_of(&self, other: &Self) -> bool {
        let mut pairs =
            izip!(&self.maps, &other.maps).flat_map(|(ours, theirs)| izip!(&ours.1, &theirs.1));
        pairs.all(|(ours, theirs)| (ours - theirs).abs() <= 1e-5 * ours.abs())
    }

    pub(super) fn points(&self) -> usize {
        self.space.size() / self.space.fields
    }

    /// The data's field that a variable is, if any.
    pub(super) fn column(&self, variable: usize) -> Option<usize> {
        self.columns[variable]
    }

    /// The variable that a `field` of the data is.
    pub(super) fn variable(&self, field: usize) -> usize {
        self.columns.iter().position(|&own| own == Some(field)).expect("the law has every field")
    }

    /// The data's field that a `field` of the state is, or is the rate of.
    pub(super) fn source(&self, field: usize) -> usize {
        let column = self.columns[field].or_else(|| self.columns[self.law.rate_of(field)?]);
        column.expect("only rates are hidden")
    }

    /// For each field, axis and side whose end `is_wanted`: the field, and the points of that end
    /// that exist and are in no earlier one.
    pub(super) fn ends(&self, is_wanted: fn(&End) -> bool) -> Vec<(usize, usize, Vec<usize>)> {
        let (space, mut ends) = (&self.space, Vec::new());
        let mut is_taken = space.mask.clone();
        for (field, axis, side) in iproduct!(0..space.fields, 0..self.grid.space.len(), 0..2) {
            if self.law.end(field, axis, side).is_some_and(|own| is_wanted(&own)) {
                let values = (field..space.size()).step_by(space.fields);
                let on_it =
                    values.filter(|&at| space.place(at)[axis] == side * (space.points[axis] - 1));
                let free = on_it.filter(|&at| !std::mem::replace(&mut is_taken[at], true));
                ends.push((field, axis, free.map(|at| at / space.fields).collect_vec()));
            }
        }
        ends.retain(|own| !own.2.is_empty());
        ends
    }

    pub(super) fn has_hidden_rates(&self) -> bool {
        self.columns[..self.space.fields].contains(&None)
    }

    pub(super) fn has_open_ends(&self) -> bool {
        !self.ends(|own| *own == End::Open).is_empty()
    }

    /// Whether a frame of the data is all that it takes to solve for the next.
    pub(super) fn is_closed(&self) -> bool {
        self.fields == self.space.fields
            && self.law.parameters().next().is_none()
            && !self.has_hidden_rates()
            && !self.has_open_ends()
    }

    /// Rows of the data's values `[point, field]` as those of a state, with zero for hidden rates.
    pub(super) fn as_states(&self, frames: ArrayView2<'_, f64>) -> Array2<f64> {
        let fields = self.space.fields;
        Array2::from_shape_fn(
            (frames.nrows(), frames.ncols() / self.fields * fields),
            |(row, at)| {
                let value = |own: usize| frames[[row, at / fields * self.fields + own]];
                self.columns[at % fields].map_or(0.0, value)
            },
        )
    }

    /// The states `[frame, value]` of a `trajectory` of at least two frames. Its differences stand
    /// for the hidden rates.
    pub(super) fn with_rates(&self, trajectory: ArrayView2<'_, f64>) -> Array2<f64> {
        let (mut states, fields) = (self.as_states(trajectory), self.space.fields);
        for rate in (0..fields).filter(|&own| self.columns[own].is_none()) {
            let own = trajectory.slice(s![.., self.source(rate)..;self.fields]);
            let mut changes = own.diff(1, Axis(0));
            let last = changes.row(changes.nrows() - 1).to_owned();
            changes.push_row(last.view()).expect("the frames are alike");
            states.slice_mut(s![.., rate..;fields]).assign(&changes);
        }
        states
    }

    /// A `run` whose readings number their fields as a state does.
    pub(super) fn of_states(&self, run: &Run) -> Run {
        let [readings, held_out] = [&run.readings, &run.held_out].map(|all| {
            all.iter().map(|own| Reading { field: self.variable(own.field), ..*own }).collect()
        });
        Run { readings, held_out, ..run.clone() }
    }

    /// An ensemble of states as one of the data's frames, with zero for the inputs.
    pub(super) fn of_frames(&self, ensemble: Ensemble) -> Ensemble {
        fn picked<T: Copy + Default>(states: &[T], from: &[usize], fields: usize) -> Vec<T> {
            let value = |(point, &own): (&[T], &usize)| point.get(own).copied().unwrap_or_default();
            iproduct!(states.chunks(fields), from).map(value).collect()
        }
        let from = (0..self.fields).map(|field| self.variable(field)).collect_vec();
        let fields = self.space.fields;
        Ensemble {
            estimate: picked(&ensemble.estimate, &from, fields),
            deviations: ensemble.deviations.iter().map(|own| picked(own, &from, fields)).collect(),
            ..ensemble
        }
    }
}
