//! The solver, its gradients and its tangents against small fixed Runge-Kutta steps on the host.

use anyhow::{Context, Result, ensure};
use nalgebra::{DMatrix, DVector};
use ndarray::{Array2, Axis, Slice};

use crate::data::Grid;
use crate::gpu::Gpu;
use crate::pde::{Atom, Boundary, Directions, Factor, Law, Outcome, Solver, SolverSettings};
use crate::selftest::Case;
use crate::selftest::compare::{
    Array, Precision, STEP, compare, download, ensure_close, random_array, upload,
};
use crate::tensor::{DType, Tape, Tensor};

const SPACING: [f64; 2] = [0.5, 0.75];
const BURGERS: &str = "u = '-u*u_x + 0.3*u_xx'";
const COUPLED: &str = "u = '0.2*u_xx - u*v_x + 0.5'\nv = '0.02*v_xxx - 0.01*v_xxxx - u^2*v'";

/// Derivative matrices by axis and order.
type Matrices = std::collections::HashMap<(usize, usize), Array2<f64>>;

const PLANE: &str = "u = '0.1*u_xx + 0.2*u_yy + 0.05*v_xy - v*u_y'\nv = '1 - u*v_x + 0.1*v_yy'";
const CALLS: &str = "u = '0.3*u_xx + sin(2*u - cos(u_x))*u - exp(-u^2) + 0.1*abs(u - 9)*u_x'";

/// A problem that both sides solve.
#[derive(Clone)]
struct Problem {
    law: Law,
    points: Vec<usize>,
    jobs: usize,
    times: Vec<Vec<f64>>,
    settings: SolverSettings,
    host_steps: usize,
}

fn problem(equations: &str, boundary: &str, accuracy: usize, points: &[usize]) -> Problem {
    let text = format!("boundary = {boundary}\naccuracy = {accuracy}\n[equations]\n{equations}");
    Problem {
        law: text.parse().expect("the test's equation parses"),
        points: points.to_vec(),
        jobs: 4,
        times: vec![vec![0.0, 0.1, 0.4], vec![5.0, 5.25, 5.3]],
        settings: SolverSettings {
            method: "tsit5".to_owned(),
            rtol: 1e-6,
            atol: 1e-6,
            ..Default::default()
        },
        host_steps: 60,
    }
}

/// Under a tiling that the device does not use, these stand for all, since each takes seconds to compile.
const FEW: [&str; 5] = ["coupled", "walled plane", "channel", "kvaerno5", "several rounds"];

pub fn cases(gpu: &Gpu) -> Vec<Case> {
    let mut problems = vec![
        ("zero-flux", problem(BURGERS, "'zero-flux'", 6, &[67])),
        ("coupled", problem(COUPLED, "'periodic'", 4, &[17])),
        ("wide fixed", problem(BURGERS, "'fixed'", 8, &[10])),
        ("calls", problem(CALLS, "'periodic'", 2, &[9])),
        ("walled plane", problem(PLANE, "{ x = 'fixed', y = 'zero-flux' }", 4, &[17, 16])),
        ("channel", problem(PLANE, "{ x = 'periodic', y = 'fixed' }", 2, &[3, 5])),
        ("no derivatives", problem("u = 'u - u^3'", "'periodic'", 2, &[3])),
    ];
    // So many steps that they take several rounds.
    let mut rounds = problem(BURGERS, "'periodic'", 2, &[8]);
    rounds.times = vec![(0..45).map(|frame| f64::from(frame) / 64.0).collect()];
    (rounds.settings.fixed_steps, rounds.host_steps) = (Some(7), 4);
    let plane = problem(PLANE, "'zero-flux'", 2, &[4, 3]);
    problems.push((
        "several rounds on a plane",
        Problem { law: plane.law, points: plane.points, ..rounds.clone() },
    ));
    problems.push(("several rounds", rounds));
    for method in ["dopri8", "kvaerno5"] {
        let mut other = problem(PLANE, "'periodic'", 2, &[4, 5]);
        other.settings.method = method.to_owned();
        problems.push((method, other));
    }
    if gpu.has_f64() {
        let mut double = problem(BURGERS, "'fixed'", 4, &[13]);
        double.settings =
            SolverSettings { rtol: 1e-12, atol: 1e-12, dtype: DType::F64, ..double.settings };
        double.host_steps = 600;
        problems.push(("f64", double));
    }
    problems.retain(|own| super::has_own_tiling(gpu) || FEW.contains(&own.0));
    let case = |(name, problem): (&str, Problem)| Case::new(name, move |gpu| problem.check(gpu));
    let mut cases: Vec<Case> = problems.into_iter().map(case).collect();
    cases.push(Case::new("failures", failures_stay_alone));
    let many = Problem {
        jobs: 65_540,
        times: vec![vec![0.0, 0.01]],
        host_steps: 1,
        ..problem(BURGERS, "'periodic'", 2, &[3])
    };
    cases.push(case(("many jobs", many)).large());
    cases
}

/// The weights at `-radius..=radius` that match Taylor's series as far as they can.
fn taylor_weights(order: usize, accuracy: usize) -> Vec<f64> {
    let size = if order == 0 { 1 } else { 2 * order.div_ceil(2) - 1 + accuracy };
    let powers = DMatrix::from_fn(size, size, |p, j| (j as f64 - (size / 2) as f64).powi(p as i32));
    let wanted =
        DVector::from_fn(
            size,
            |p, _| if p == order { (1..=p).product::<usize>() as f64 } else { 0.0 },
        );
    powers.lu().solve(&wanted).expect("the nodes differ").iter().copied().collect()
}

impl Problem {
    fn solver(&self, gpu: &Gpu) -> Result<Solver> {
        let axis = |(&points, step): (&usize, f64)| (0..points).map(|i| i as f64 * step).collect();
        let space = self.points.iter().zip(SPACING).map(axis).collect();
        Solver::new(gpu, &self.law, &Grid { times: vec![0.0], space }, &self.settings)
    }

    /// A derivative along `axis` as a dense matrix, with the ghost points folded in.
    fn derivative_matrix(&self, axis: usize, order: usize) -> Array2<f64> {
        let (size, weights) = (self.points[axis], taylor_weights(order, self.law.accuracy));
        let mut matrix = Array2::zeros((size, size));
        for (row, (tap, weight)) in itertools::iproduct!(0..size, weights.iter().enumerate()) {
            let column = (row + tap) as isize - (weights.len() / 2) as isize;
            let wall = column.clamp(0, size as isize - 1);
            let mut add =
                |column: isize, share: f64| matrix[[row, column as usize]] += share * weight;
            match self.law.boundary.along(axis) {
                Boundary::Periodic => add(column.rem_euclid(size as isize), 1.0),
                Boundary::ZeroFlux => add(2 * wall - column, 1.0),
                _ => {
                    add(wall, 2.0);
                    add(2 * wall - column, -1.0);
                }
            }
        }
        matrix / SPACING[axis].powi(order as i32)
    }

    /// One factor of states `[job, space..., field]`, an axis at a time.
    fn factor(&self, states: &Array, factor: Factor, matrices: &mut Matrices) -> Array {
        let mut u = states.index_axis(Axis(states.ndim() - 1), factor.field).to_owned();
        for (axis, order) in factor.orders.into_iter().enumerate().filter(|(_, order)| *order > 0) {
            let matrix = matrices
                .entry((axis, order))
                .or_insert_with(|| self.derivative_matrix(axis, order));
            for mut line in u.lanes_mut(Axis(axis + 1)) {
                let derivative = matrix.dot(&line);
                line.assign(&derivative);
            }
        }
        u
    }

    fn rates(&self, states: &Array, coefficients: &Array, matrices: &mut Matrices) -> Array {
        let mut rates = states * 0.0;
        for (term, &coefficient) in self.law.terms.iter().zip(coefficients) {
            let mut rate = rates.index_axis_mut(Axis(states.ndim() - 1), term.field);
            let mut values = std::collections::HashMap::new();
            for factor in term.monomial.factors() {
                values.insert(
                    Atom::Factor(factor),
                    Vec::from_iter(self.factor(states, factor, matrices)),
                );
            }
            let product = term.monomial.evaluate(rate.len(), &|atom| &values[atom]);
            rate.iter_mut().zip(product).for_each(|(rate, value)| *rate += coefficient * value);
        }
        for axis in
            (0..self.points.len()).filter(|&axis| self.law.boundary.along(axis) == Boundary::Fixed)
        {
            for end in [0, self.points[axis] - 1] {
                rates.index_axis_mut(Axis(axis + 1), end).fill(0.0);
            }
        }
        rates
    }

    /// The classical fourth-order method, from `[states, coefficients]` to the outputs.
    fn integrate(&self, inputs: &[Array]) -> Array {
        let mut y = inputs[0].clone();
        let mut per_job = vec![1; y.ndim()];
        per_job[0] = self.jobs;
        let (mut outputs, mut matrices) = (Vec::new(), Matrices::new());
        let mut rates = |y: &Array| self.rates(y, &inputs[1], &mut matrices);
        for output in 1..self.times[0].len() {
            let h = Array::from_shape_fn(per_job.clone(), |at| {
                let times = &self.times[at[0] % self.times.len()];
                (times[output] - times[output - 1]) / self.host_steps as f64
            });
            for _ in 0..self.host_steps {
                let k1 = rates(&y) * &h;
                let k2 = rates(&(&y + &k1 / 2.0)) * &h;
                let k3 = rates(&(&y + &k2 / 2.0)) * &h;
                let k4 = rates(&(&y + &k3)) * &h;
                y = y + (k1 + k2 * 2.0 + k3 * 2.0 + k4) / 6.0;
            }
            outputs.push(y.clone());
        }
        ndarray::stack(Axis(1), &Vec::from_iter(outputs.iter().map(|array| array.view())))
            .expect("equal shapes")
    }

    fn check(&self, gpu: &Gpu) -> Result<()> {
        let precision = match self.settings.dtype {
            DType::F32 => Precision { gradient: 1e-4, ..Precision::F32 },
            DType::F64 => Precision { value: 1e-10, ..Precision::F64 },
        };
        let shape = [&[self.jobs], &self.points[..], &[self.law.fields.len()]].concat();
        let inputs = [random_array(&shape, 0), ndarray::arr1(&self.law.coefficients).into_dyn()];
        let solver = self.solver(gpu)?;
        let device =
            |x: &[Tensor]| Ok(solver.with_coefficients(&x[1]).solve(&x[0], &self.times)?.states);
        if solver.tableau().is_implicit() {
            let found = device(&inputs.each_ref().map(|x| upload(gpu, x, precision.dtype)))?;
            return ensure_close(&download(&found)?, &self.integrate(&inputs), precision.value);
        }
        let changes = inputs.each_ref().map(|x| random_array(&[&[2], x.shape()].concat(), 3));
        let [states, coefficients] = changes.each_ref().map(|x| upload(gpu, x, precision.dtype));
        let directions =
            Directions { states: Some(&states), coefficients: Some(&coefficients), arguments: &[] };
        let start = upload(gpu, &inputs[0], precision.dtype);
        let tangents = download(&solver.solve_with_tangents(&start, &self.times, directions)?.1)?;
        compare(gpu, &inputs, precision, device, |x| self.integrate(x))?;
        for (direction, tangent) in tangents.outer_iter().enumerate() {
            let moved = |step: f64| {
                self.integrate(
                    &[0, 1].map(|i| &inputs[i] + &changes[i].index_axis(Axis(0), direction) * step),
                )
            };
            let expected = (moved(STEP / 10.0) - moved(-STEP / 10.0)) / (STEP / 5.0);
            ensure_close(&tangent.to_owned(), &expected, precision.gradient)
                .context("the tangent")?;
        }
        Ok(())
    }
}

/// u' = u^2 has the solution u / (1 - t u), which ends at t = 1 / u.
fn failures_stay_alone(gpu: &Gpu) -> Result<()> {
    let mut problem = problem("u = 'u^2'", "'periodic'", 2, &[4]);
    let starts = [0.5, 3.0, f32::NAN, -1.0];
    let states = Tensor::new(gpu, &[4, 1, 1], &starts).broadcast(&[4, 4, 1]);
    let (tape, solver) = (Tape::new(), problem.solver(gpu)?);
    let watched = tape.watch_all(&[states.clone(), solver.coefficients().clone()]);
    let solution = solver.with_coefficients(&watched[1]).solve(&watched[0], &[vec![0.0, 1.0]])?;
    let expected = [Outcome::Finished, Outcome::BlownUp, Outcome::BlownUp, Outcome::Finished];
    ensure!(
        solution.outcomes == expected && solution.failures() == 2,
        "outcomes {:?}",
        solution.outcomes
    );

    let gradients = tape.gradients(&solution.states, &watched);
    let per_job = |tensor: &Tensor| -> Result<Array> {
        Ok(download(&tensor.reshape(&[16]))?.slice_axis(Axis(0), Slice::new(0, None, 4)).to_owned())
    };
    let array = |values: &[f64]| ndarray::arr1(values).into_dyn();
    ensure_close(&per_job(&solution.states)?, &array(&[1.0, 0.0, 0.0, -0.5]), 1e-5)
        .context("the states")?;
    ensure_close(&per_job(&gradients[0])?, &array(&[4.0, 0.0, 0.0, 0.25]), 1e-4)
        .context("the gradient")?;
    ensure_close(&download(&gradients[1])?, &array(&[5.0]), 1e-4)
        .context("the coefficient's gradient")?;

    problem.settings.max_steps = 3;
    let hurried = problem.solver(gpu)?.solve(&states.slice(0, 0..1), &[vec![0.0, 1.9]])?;
    ensure!(hurried.outcomes == [Outcome::OutOfSteps], "with three steps, {:?}", hurried.outcomes);
    Ok(())
}
