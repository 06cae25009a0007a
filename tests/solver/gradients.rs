//! Tangents and gradients, each against central differences of solutions.

use std::f64::consts::PI;

use fieldwright::data::Grid;
use fieldwright::gpu::Options;
use fieldwright::pde::{Argument, Directions, Per, Role, Solver, SolverSettings};
use fieldwright::{Gpu, Tape, Tensor};
use itertools::{Itertools, izip};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::{finest, parsed};
use crate::common::{gpu, steps};

const TIMES: [f64; 3] = [0.0, 0.2, 0.5];
const JOBS: usize = 2;
/// One parameter of each kind, an input, and a value at an end.
const DECLARED: &str = "inputs = ['f']; parameters.a.guess = 1
    parameters.nu = { guess = 1, per = 'sample' }; parameters.K = { guess = 1, per = 'point' }";

/// Checks the derivative in the state, in the coefficients, and in each of so many `arguments`.
fn check(gpu: &Gpu, file: &str, points: &[usize], masked: &[bool], method: &str, arguments: usize) {
    let law = parsed(&format!("{DECLARED}; {file}")).on_axes(points.len()).unwrap();
    let space = points.iter().map(|&own| steps(own, 1.0)).collect();
    let (grid, dtype) = (Grid { times: TIMES.into(), space }, finest(gpu));
    let (nudge, tolerance) = if gpu.has_f64() { (1e-5, 1e-6) } else { (1e-2, 3e-2) };
    // So many steps take several rounds.
    let settings = SolverSettings {
        method: method.into(),
        fixed_steps: Some(150),
        dtype,
        ..Default::default()
    };
    let solver = Solver::masked(gpu, &law, &grid, masked, &settings).unwrap();
    let (given, cells) = (solver.arguments(), points.iter().product::<usize>());
    assert_eq!(given.len(), arguments, "{given:?}");

    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut around = |middle: f64, reach: f64, shape: &[usize]| {
        let values =
            (0..shape.iter().product()).map(|_| middle + random.random_range(-reach..reach));
        Tensor::from_f64(gpu, shape, dtype, &values.collect_vec())
    };
    let shape = |argument: &Argument| match *argument {
        Argument::Variable(own) => match law.role(own) {
            Some(Role::Parameter(own)) if own.per == Per::Point => vec![1, cells],
            Some(Role::Parameter(own)) => vec![if own.per == Per::All { 1 } else { JOBS }, 1],
            _ => vec![JOBS, TIMES.len(), 2, cells],
        },
        Argument::Outside(_) => vec![JOBS, TIMES.len(), 2, cells],
        Argument::First(_) => vec![JOBS, cells],
    };
    let states = around(1.0, 0.3, &[&[JOBS], points, &[law.fields.len()]].concat());
    let mut inputs = vec![states, solver.coefficients().clone()];
    inputs.extend(given.iter().map(|own| around(1.0, 0.3, &shape(own))));
    let with = |x: &[Tensor]| {
        let first = solver.with_coefficients(&x[1]);
        izip!(&given, &x[2..]).fold(first, |own, (&argument, x)| own.with_argument(argument, x))
    };
    let solve = |x: &[Tensor]| with(x).solve(&x[0], &[TIMES.into()]).unwrap().states;
    let dot = |a: &Tensor, b: &Tensor| {
        izip!(a.read_f64().unwrap(), b.read_f64().unwrap()).map(|(a, b)| a * b).sum::<f64>()
    };

    let tape = Tape::new();
    let watched = tape.watch_all(&inputs);
    let outputs = solve(&watched);
    let weights = around(0.0, 1.0, outputs.shape());
    let gradients = tape.pull_back(&outputs, weights.clone(), &watched);
    let changes = inputs.iter().map(|own| around(0.0, 1.0, own.shape())).collect_vec();
    let difference = |which: usize| {
        let moved = |by: f64| {
            let (mut x, change) = (inputs.clone(), changes[which].read_f64().unwrap());
            let values = izip!(x[which].read_f64().unwrap(), change).map(|(a, b)| a + by * b);
            x[which] = Tensor::from_f64(gpu, x[which].shape(), dtype, &values.collect_vec());
            dot(&solve(&x), &weights)
        };
        (moved(nudge) - moved(-nudge)) / (2.0 * nudge)
    };
    let differences = (0..inputs.len()).map(difference).collect_vec();
    let assert_agrees = |found: f64, expected: f64, what: &str| {
        let is_near = (found - expected).abs() < tolerance * (0.1 + expected.abs());
        assert!(is_near && expected != 0.0, "{method}, {what}: {found}, not {expected}");
    };
    let names = ["the state".to_owned(), "the coefficients".to_owned()];
    let names = names.into_iter().chain(given.iter().map(|own| format!("{own:?}")));
    for (name, gradient, change, &expected) in izip!(names, &gradients, &changes, &differences) {
        assert_agrees(dot(gradient, change), expected, &name);
    }

    let seeds = changes.iter().map(|own| own.reshape(&[&[1], own.shape()].concat())).collect_vec();
    let arguments = &izip!(given.clone(), seeds[2..].to_vec()).collect_vec();
    let directions =
        Directions { states: Some(&seeds[0]), coefficients: Some(&seeds[1]), arguments };
    let tangents = with(&inputs).solve_with_tangents(&inputs[0], &[TIMES.into()], directions);
    assert_agrees(dot(&tangents.unwrap().1, &weights), differences.iter().sum(), "the tangent");
}

fn without_room_for_trails() -> Gpu {
    Gpu::open(Options { activation_budget: Some(1), ..Default::default() }).unwrap()
}

#[test]
fn explicit_steps_with_an_inflow_and_a_driven_end() {
    let file = "boundary.x = ['open', { value = 'a*cos(t)' }]
        equations.u = '-u*u_x + nu*dx(K*u_x) + f/sqrt(u)'";
    check(&gpu(), file, &[14], &[], "tsit5", 5);
}

#[test]
fn chebyshev_steps_between_centred_ends_with_their_trail_laid_again() {
    let file = "centred = ['x']; boundary.x = ['fixed', { slope = 'a - u^2' }]
        equations.u = 'nu*dx(K*u*u_x) + f*u^1.5'";
    check(&without_room_for_trails(), file, &[14], &[], "rkc2", 5);
}

#[test]
fn exponential_steps_with_a_potential_and_their_trail_laid_again() {
    let file = "boundary = 'periodic'; define.psi = 'inverse_laplace(u)'
        equations.u = 'psi_y*u_x - psi_x*u_y + nu*laplace(u) - a*u_x + K*f'";
    check(&without_room_for_trails(), file, &[8, 6], &[], "etdrk4", 4);
}

#[test]
fn a_wave_around_a_mask() {
    let file = "boundary = { x = 'periodic', y = { value = 'a*cos(t)' } }
        equations.u_tt = 'dx(K*u_x) + u_yy - nu*u_t + f'";
    let masked = (0..8 * 9).map(|at| [30, 31, 39, 4].contains(&at)).collect_vec();
    check(&gpu(), file, &[8, 9], &masked, "tsit5", 4);
}

#[test]
fn a_diffusivity_has_its_gradient_where_stability_limits_the_steps() {
    let law =
        parsed("boundary = 'fixed'; accuracy = 2; parameters.D.guess = 1; equations.u = 'D*u_xx'");
    let (gpu, x) = (gpu(), super::closed(41, PI));
    let (method, times) = ("tsit5".into(), vec![0.0, 1.0]);
    let settings = SolverSettings { method, rtol: 1e-3, atol: 1e-3, ..Default::default() };
    let grid = Grid { times: times.clone(), space: vec![x.clone()] };
    let (solver, tape) = (Solver::new(&gpu, &law, &grid, &settings).unwrap(), Tape::new());
    let start = Tensor::new(&gpu, &[1, 41, 1], &x.iter().map(|x| x.sin() as f32).collect_vec());
    let diffusivity = tape.watch(&Tensor::new(&gpu, &[1], &[1.0]));
    let end =
        solver.with_argument(Argument::Variable(1), &diffusivity).solve(&start, &[times]).unwrap();
    // In the middle u is exp(-D).
    let slope = tape.gradient(&end.states.slice(2, 20..21).sum(), &diffusivity).item().unwrap();
    assert!((slope + (-1f64).exp()).abs() < 1e-3, "{slope}");
}
