//! The solver's other schemes, methods and arguments. Each case has an exact solution. Its tangents are
//! checked against differences of solutions, and its gradients against the tangents.

use std::f64::consts::TAU;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};

use crate::data::Grid;
use crate::gpu::Gpu;
use crate::pde::{Argument, Directions, Law, Per, Role, Solver, SolverSettings};
use crate::selftest::Case;
use crate::selftest::compare::{Array, download, ensure_close, random_array, upload};
use crate::tensor::{DType, Tape, Tensor};

const TIMES: [f64; 3] = [0.0, 0.1, 0.3];
const JOBS: usize = 2;
/// Large enough for f32, and small enough for the equations to be nearly linear over it.
const NUDGE: f64 = 1e-2;

/// Every input and map is one, and every axis is a turn long.
#[derive(Clone)]
struct Problem {
    law: &'static str,
    points: &'static [usize],
    /// The one field, from the time and the place.
    exact: fn(f64, &[f64]) -> f64,
    method: &'static str,
    crew: Option<usize>,
}

pub fn cases(gpu: &Gpu) -> Vec<Case> {
    let plain = |law, points, exact| Problem { law, points, exact, method: "auto", crew: None };
    let vortex = plain(
        "boundary = 'periodic'\ninputs = ['f']\nparameters.nu.guess = 0.5\ndefine.psi = 'inverse_laplace(u)'
         equations.u = 'psi_y*u_x - psi_x*u_y + nu*laplace(u) - 0.4*u_x + f - 1'",
        &[64, 8],
        |t, x| (-t).exp() * (x[0] - 0.4 * t).sin() * x[1].cos(),
    );
    let medium = plain(
        "boundary.x = [{ value = 'exp(-t)' }, { slope = 'u - exp(-t)' }]\ncentred = ['x']
         parameters.K = { guess = 1, per = 'point' }\nequations.u = 'dx(K*u_x)'",
        &[40],
        |t, x| (-t).exp() * x[0].cos(),
    );
    let channel = plain(
        "boundary = { x = 'periodic', y = { value = 0 } }\ndefine.psi = 'inverse_laplace(u)'
         equations.u = 'psi + 0.25*laplace(u) + tanh(u + 2*psi)'",
        &[7, 33],
        |t, x| (-t).exp() * x[0].cos() * x[1].sin(),
    );
    let river =
        plain("boundary = 'open'\nequations.u = '-u_x + log(2 + u^2)*u_x^2'", &[9], |_, _| 0.5);
    let line = plain(
        "boundary = 'periodic'\nparameters.K = { guess = 1, per = 'point' }
         equations.u = '-u*u_x + 0.5*u_xx + 0.1*(K - 1)*u'",
        &[48],
        |t, x| x[0].sin() / (3.0 * (0.5 * t).exp() + x[0].cos()),
    );
    let problems = [
        ("spectral", vortex.clone()),
        ("spectral crew", Problem { crew: Some(3), ..vortex }),
        ("spectral line", line),
        ("flux form", Problem { method: "rkc2", ..medium }),
        ("channel", channel),
        ("open", river),
    ];
    let mut cases = problems
        .map(|(name, own)| Case::new(name, move |gpu| own.check(gpu)))
        .into_iter()
        .collect_vec();
    // A crew, a resident line and the Chebyshev steps stand for all under another tiling.
    if !super::has_own_tiling(gpu) {
        return cases.drain(1..4).collect();
    }
    cases.push(Case::new("banks", more_than_one_binding).large());
    cases
}

impl Problem {
    fn grid(&self, law: &Law) -> Grid {
        let axis = |(axis, &points): (usize, &usize)| {
            let is_closed =
                law.boundary.along(axis) != crate::pde::Boundary::Periodic && !law.centred[axis];
            let (step, first) = (
                TAU / (points - usize::from(is_closed)) as f64,
                0.5 * f64::from(law.centred[axis]),
            );
            (0..points).map(|own| (own as f64 + first) * step).collect()
        };
        Grid { times: TIMES.to_vec(), space: self.points.iter().enumerate().map(axis).collect() }
    }

    fn check(&self, gpu: &Gpu) -> Result<()> {
        let law = self.law.parse::<Law>()?.on_axes(self.points.len())?;
        let (grid, points) = (self.grid(&law), self.points.iter().product::<usize>());
        let settings = SolverSettings {
            method: self.method.to_owned(),
            fixed_steps: Some(6),
            crew: self.crew,
            ..Default::default()
        };
        let solver = Solver::new(gpu, &law, &grid, &settings)?;
        let exact = |leading: &[usize], time: &dyn Fn(usize) -> f64| {
            Array::from_shape_fn([leading, self.points, &[1]].concat(), |at| {
                let place =
                    grid.space.iter().enumerate().map(|(axis, own)| own[at[leading.len() + axis]]);
                (self.exact)(time(at[1]), &place.collect_vec())
            })
        };
        let series = |value: f64| {
            Array::from_shape_fn(vec![1, TIMES.len(), 2, points], |at| {
                if at[2] == 0 { value } else { 0.0 }
            })
        };
        let values = |argument: &Argument| match (
            argument,
            law.role(if let Argument::Variable(own) = argument { *own } else { 0 }),
        ) {
            (_, Some(Role::Parameter(own))) => Array::from_elem(
                vec![1, if own.per == Per::Point { points } else { 1 }],
                own.typical(),
            ),
            (Argument::Outside(_), _) => series(0.5),
            _ => series(1.0),
        };
        let (arguments, coefficients) =
            (solver.arguments(), ndarray::arr1(&law.coefficients).into_dyn());
        let inputs = [exact(&[JOBS], &|_| 0.0), coefficients]
            .into_iter()
            .chain(arguments.iter().map(values))
            .collect_vec();
        let changes =
            inputs.iter().zip(0..).map(|(own, seed)| random_array(own.shape(), seed)).collect_vec();
        let on_device =
            |all: &[Array]| all.iter().map(|own| upload(gpu, own, DType::F32)).collect_vec();
        let with = |x: &[Tensor]| {
            izip!(&arguments, &x[2..])
                .fold(solver.with_coefficients(&x[1]), |own, (&argument, x)| {
                    own.with_argument(argument, x)
                })
        };
        let solve = |x: &[Tensor]| anyhow::Ok(with(x).solve(&x[0], &[TIMES.to_vec()])?.states);

        let (tape, x) = (Tape::new(), on_device(&inputs));
        let watched = tape.watch_all(&x);
        let states = solve(&watched)?;
        let weights = random_array(states.shape(), 9);
        let gradients = tape.pull_back(&states, upload(gpu, &weights, DType::F32), &watched);
        let seeds = on_device(&changes)
            .iter()
            .map(|own| own.reshape(&[&[1], own.shape()].concat()))
            .collect_vec();
        let of_arguments = izip!(arguments.clone(), seeds[2..].to_vec()).collect_vec();
        let directions = Directions {
            states: Some(&seeds[0]),
            coefficients: Some(&seeds[1]),
            arguments: &of_arguments,
        };
        let tangent = download(
            &with(&x)
                .solve_with_tangents(&x[0], &[TIMES.to_vec()], directions)?
                .1
                .reshape(states.shape()),
        )?;

        ensure_close(&download(&states)?, &exact(&[JOBS, 2], &|output| TIMES[output + 1]), 3e-4)
            .context("the value")?;
        let moved = |by: f64| {
            download(&solve(&on_device(
                &izip!(&inputs, &changes).map(|(own, change)| own + change * by).collect_vec(),
            ))?)
        };
        ensure_close(&tangent, &((moved(NUDGE)? - moved(-NUDGE)?) / (2.0 * NUDGE)), 2e-3)
            .context("the tangent")?;
        let parts: Vec<f64> = izip!(&gradients, &changes)
            .map(|(own, change)| anyhow::Ok((download(own)? * change).sum()))
            .try_collect()?;
        let (found, expected) = (parts.iter().sum::<f64>(), (&tangent * &weights).sum());
        ensure!(
            (found - expected).abs() <= 2e-5 * tangent.pow2().sum().sqrt(),
            "the gradients give {found}, and the tangent {expected}"
        );
        Ok(())
    }
}

/// Under WebGPU's default limit on a binding, the slots of this grid take two.
fn more_than_one_binding(gpu: &Gpu) -> Result<()> {
    let law: Law = "boundary = 'periodic'\naccuracy = 2\nequations.u = 'u_xx - u'".parse()?;
    let (points, axis) = (2048, (0..2048).map(f64::from).collect_vec());
    let grid = Grid { times: vec![0.0, 0.05], space: vec![axis; 2] };
    let solver = Solver::new(
        gpu,
        &law,
        &grid,
        &SolverSettings { fixed_steps: Some(1), ..Default::default() },
    )?;
    let stripes = Tensor::new(gpu, &[1, 2, 1, 1], &[1.0, -1.0])
        .broadcast(&[points / 2, 2, points, 1])
        .reshape(&[1, points, points, 1]);
    let states = solver.solve(&stripes, &[grid.times])?.states.reshape(stripes.shape());
    let error = (states - stripes * (-0.25f64).exp()).square().mean().item()?.sqrt();
    ensure!(error < 1e-6, "the stripes are off by {error}");
    Ok(())
}
