//! An equation made ready for standardised fields.

use anyhow::Result;
use itertools::Itertools;

use super::{Argument, Law, Solver, SolverSettings, Units};
use crate::data::{Grid, Scaling};
use crate::gpu::Gpu;
use crate::tensor::{DType, Tensor};

/// About the rounding of f32, which no tolerance can go below.
const FINEST: f64 = 1e-6;

/// The solver, and the way between standardised fields and its units.
#[derive(Clone)]
pub(crate) struct Standardised {
    pub solver: Solver,
    /// For each field.
    pub scale: Tensor,
    pub shift: Tensor,
    /// One over the scale, or zero for a field that never varied.
    pub inverse_scale: Tensor,
    /// The scale and the shift of each variable.
    factors: Vec<(f64, f64)>,
    units: Units,
    /// The usual time between frames, in the solver's units.
    frame: f64,
}

impl Standardised {
    /// On a `grid` whose points may be `masked`. The `scaling` is of the law's variables, as far as
    /// the data gives them, and so are the `maps`. The absolute tolerance is of standardised values.
    pub fn new(
        gpu: &Gpu,
        law: &Law,
        (grid, masked): (&Grid, &[bool]),
        (scaling, maps): (&Scaling, &[(usize, Vec<f64>)]),
        settings: &SolverSettings,
    ) -> Result<Self> {
        let units = Units::for_law(law, grid, &scaling.0);
        let factors = scaling.factors().enumerate();
        let factors = factors
            .map(|(own, (scale, shift))| (scale / units.fields[own], units.value(own, shift)))
            .collect_vec();
        let (scale, shift): (Vec<f64>, Vec<f64>) =
            factors[..law.fields.len()].iter().copied().unzip();
        let inverse = Vec::from_iter(scale.iter().map(|&s| if s > 0.0 { s.recip() } else { 0.0 }));
        let least = inverse.iter().copied().fold(0.5, f64::max).recip();
        let settings =
            SolverSettings { atol: (least * settings.atol).max(FINEST), ..settings.clone() };
        let upload = |values: &[f64]| Tensor::from_f64(gpu, &[values.len()], DType::F32, values);
        let mut solver =
            Solver::masked(gpu, &units.law(law), &units.grid(grid), masked, &settings)?;
        for (variable, map) in maps {
            let values = upload(&map.iter().map(|&own| units.value(*variable, own)).collect_vec());
            solver = solver
                .with_argument(Argument::Variable(*variable), &values.reshape(&[1, map.len()]));
        }
        Ok(Self {
            solver,
            scale: upload(&scale),
            shift: upload(&shift),
            inverse_scale: upload(&inverse),
            frame: grid.frame_spacing() / units.time(),
            factors,
            units,
        })
    }

    /// The data's `times` in the solver's units.
    pub fn times(&self, times: &[f64]) -> Vec<f64> {
        self.units.times(times)
    }

    /// The same with the `values` of a parameter, in the data's units.
    pub fn with_values(self, variable: usize, values: &Tensor) -> Self {
        let values = values * self.units.fields[variable].recip();
        Self { solver: self.solver.with_argument(Argument::Variable(variable), &values), ..self }
    }

    /// The same with an input or an inflow `[row, time, 2, point]`: its standardised value, and how
    /// much that changes in a usual frame.
    pub fn with_series(self, argument: Argument, series: &Tensor) -> Self {
        let (Argument::Variable(variable)
        | Argument::Outside(variable)
        | Argument::First(variable)) = argument;
        let (scale, shift) = self.factors[variable];
        let [scale, shift] = [[scale, scale / self.frame], [shift, 0.0]]
            .map(|own| Tensor::from_f64(series.gpu(), &[2, 1], DType::F32, &own));
        Self {
            solver: self.solver.with_argument(argument, &series.mul_add(&scale, &shift)),
            ..self
        }
    }
}
