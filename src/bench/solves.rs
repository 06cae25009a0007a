//! The cases that time the solver alone, with the error that it makes. `benches/peers` has the same
//! problems.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{Stopwatch, Workload};
use crate::data::Grid;
use crate::gpu::Gpu;
use crate::pde::{Boundary, Law, Solver, SolverSettings};
use crate::tensor::{DType, Tape, Tensor};

/// The waves of a start, and the runs whose error is measured.
const WAVES: usize = 12;
const MEASURED: usize = 4;
/// The reference has this tolerance.
const FINE: f64 = 3e-7;
/// A case without a span takes this many equal steps.
const STEPS: usize = 4;

pub(super) struct Problem {
    law: &'static str,
    axes: usize,
    length: f64,
    span: Option<f64>,
    /// The most turns that a wave of the start makes along an axis, and the amplitude of each.
    turns: usize,
    amplitude: f64,
    /// The usual runs, points along an axis, and digits of the tolerance.
    sizes: [usize; 3],
}

impl Problem {
    pub fn named(name: &str) -> Option<Self> {
        let problem = |law, axes, length, span, (turns, amplitude), sizes| Self {
            law,
            axes,
            length,
            span,
            turns,
            amplitude,
            sizes,
        };
        const CHAOS: &str = "boundary = 'periodic'\nequations.u = '-u*u_x - u_xx - u_xxxx'";
        const FLOW: &str = "boundary = 'periodic'\ndefine.psi = 'inverse_laplace(w)'\nequations.w = 'psi_y*w_x - psi_x*w_y + 0.005*laplace(w)'";
        const BOUNDED: &str = "boundary = 'zero-flux'\ncentred = ['x', 'y']\naccuracy = 2\nequations.u = '0.01*laplace(u) + u - u^3'";
        const FOURIER: &str = "boundary = 'periodic'\nequations.u = '1e-4*laplace(u) + u - u^3'";
        const STENCIL: &str = "boundary = 'zero-flux'\nequations.u = '1e-4*laplace(u) + u - u^3'";
        Some(match name {
            "kuramoto-sivashinsky" => {
                problem(CHAOS, 1, 128.0, Some(20.0), (20, 0.5), [512, 256, 4])
            }
            "vorticity" => problem(FLOW, 2, TAU, Some(3.0), (4, 0.8), [16, 128, 4]),
            "bounded" => problem(BOUNDED, 2, 1.0, Some(2.0), (3, 0.3), [8, 128, 4]),
            "fourier-plane" => problem(FOURIER, 2, 1.0, None, (3, 0.3), [1, 2048, 3]),
            "fourier-volume" => problem(FOURIER, 3, 1.0, None, (3, 0.3), [1, 128, 3]),
            "stencil-plane" => problem(STENCIL, 2, 1.0, None, (3, 0.3), [1, 2048, 3]),
            "stencil-volume" => problem(STENCIL, 3, 1.0, None, (3, 0.3), [1, 128, 3]),
            _ => return None,
        })
    }

    /// Products of cosines, whose turns and phases follow from irrational numbers.
    fn start(&self, run: usize, axis: &[f64], is_periodic: bool) -> Vec<f64> {
        let mut sum = vec![0.0; axis.len().pow(self.axes as u32)];
        for wave in 0..WAVES {
            let mut product = vec![self.amplitude * 2f64.powi(self.axes as i32 - 1).sqrt()];
            for own in 0..self.axes {
                let [turns, phase] = [2f64, 3.0].map(|root| {
                    (root.sqrt() * (1 + own + 3 * (wave + WAVES * run)).pow(2) as f64).fract()
                });
                let (turns, phase) = (
                    1.0 + (turns * self.turns as f64).floor(),
                    if is_periodic { phase } else { (2.0 * phase).floor() / 2.0 },
                );
                let along = axis
                    .iter()
                    .map(|x| (TAU * (turns * x / self.length + phase)).cos())
                    .collect_vec();
                product = product.iter().cartesian_product(&along).map(|(a, b)| a * b).collect();
            }
            sum.iter_mut().zip(product).for_each(|(sum, own)| *sum += own);
        }
        sum
    }

    /// `sizes` are the runs, the points and the digits, or the first of them.
    pub fn prepare(&self, gpu: &Gpu, sizes: &[usize], has_gradient: bool) -> Result<Workload> {
        let [runs, points, digits] =
            [0, 1, 2].map(|own| *sizes.get(own).unwrap_or(&self.sizes[own]));
        ensure!(
            points >= 8
                && digits <= 6
                && (runs as f64 * (points as f64).powi(self.axes as i32)) < 1e9,
            "the sizes are out of range"
        );
        let law: Law = self.law.parse()?;
        let (first, span) = (0.5 * f64::from(law.centred[0]), self.span.unwrap_or(1e-4));
        let axis =
            (0..points).map(|own| (own as f64 + first) * self.length / points as f64).collect_vec();
        let values = (0..runs)
            .flat_map(|run| self.start(run, &axis, law.boundary.along(0) == Boundary::Periodic))
            .collect_vec();
        let grid = Grid { times: vec![0.0, span], space: vec![axis; self.axes] };
        let starts = Tensor::from_f64(
            gpu,
            &[vec![runs], grid.points(), vec![1]].concat(),
            DType::F32,
            &values,
        );
        let solver = |tolerance: f64| {
            let fixed_steps = self.span.is_none().then_some(STEPS);
            Solver::new(
                gpu,
                &law,
                &grid,
                &SolverSettings {
                    rtol: tolerance,
                    atol: tolerance / 10.0,
                    max_steps: 1 << 20,
                    fixed_steps,
                    ..Default::default()
                },
            )
        };
        let (timed, fine, times) =
            (solver(10f64.powi(-(digits as i32)))?, solver(FINE)?, [grid.times.clone()]);
        let solve = move |solver: &Solver, starts: &Tensor| {
            let solution = solver.solve(starts, &times)?;
            ensure!(solution.failures() == 0, "{} runs failed", solution.failures());
            Ok(solution.states)
        };
        let error = self.span.map(|_| {
            let some = starts.slice(0, 0..runs.min(MEASURED));
            let (found, reference) = (solve(&timed, &some)?, solve(&fine, &some)?);
            anyhow::Ok(
                ((found - &reference).square().sum().item()? / reference.square().sum().item()?)
                    .sqrt(),
            )
        });
        let evaluate = move || {
            let tape = Tape::new();
            let starts = if has_gradient { tape.watch(&starts) } else { starts.clone() };
            let states = solve(&timed, &starts)?;
            has_gradient.then(|| tape.gradient(&states.square().sum(), &starts));
            Ok(())
        };
        let call = move |time: Stopwatch<'_>| time(&mut || evaluate());
        Ok(Workload {
            call: Box::new(call),
            operations: None,
            bytes: None,
            error: error.transpose()?,
        })
    }
}
