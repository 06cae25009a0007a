//! Orders of convergence at each kind of end, by a manufactured solution: u = s q / (3 + q), with
//! s = 1 / (1 + 4t) and q = 3x - x^3. It is zero at x = 0, and flat at x = 1. It is rational, since
//! sines have only the digits of f32.

use fieldwright::pde::{Solver, SolverSettings};
use fieldwright::{Gpu, Tensor};
use itertools::{Itertools, izip};

use super::{centres, closed, finest, parsed, table};
use crate::common::gpu;

const DEFINITIONS: &str = "[define]; s = '1/(1 + 4*t)'; p = '1/(3 + 3*x - x^3)'; k = '3 - 3*x^2'
    e = 's*(1 - 3*p)'; rate = '-4*s*e'; tilt = '3*s*k*p^2'; bend = '-18*s*x*p^2 - 6*s*k^2*p^3'";
const HEAT: &str = "rate + 0.1*(u_xx - bend)";
const FLUX: &str = "rate + 0.1*(dx((1 + x)*u_x) - (1 + x)*bend - tilt)";
const CARRIED: &str = "rate + tilt - u_x";
const DIRICHLET: &str = "{ value = 'e' }";
const NEUMANN: &str = "{ slope = 'tilt' }";
const ROBIN: &str = "[{ slope = 'tilt + 2*(u - e)' }, { slope = 'tilt - 2*(u - e)' }]";
const RESTING: &str = "['fixed', 'zero-flux']";
const SPAN: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
struct Case {
    ends: &'static str,
    rate: &'static str,
    is_centred: bool,
}

impl Case {
    /// For each count of equal steps, the error at each point when they are over.
    fn errors(self, gpu: &Gpu, cells: usize, method: &str, counts: &[usize]) -> Vec<Vec<f64>> {
        let Self { ends, rate, is_centred } = self;
        let centred = if is_centred { "centred = ['x']" } else { "" };
        let law = parsed(&format!(
            "{centred}; boundary.x = {ends}; equations.u = '{rate}'; {DEFINITIONS}"
        ));
        // Ends that are driven must lie where the solution moves.
        let start = if ends.contains('{') { 0.3 } else { 0.0 };
        let x = if is_centred { centres(cells, 1.0) } else { closed(cells + 1, 1.0) };
        let x = x.iter().map(|x| start + x).collect_vec();
        let exact = table(["u"], vec![0.0, SPAN], &[x], |t, x| {
            [(1.0 - 3.0 / (3.0 + 3.0 * x[0] - x[0].powi(3))) / (1.0 + 4.0 * t)]
        });
        let (dtype, points) = (finest(gpu), exact.frame(0, 0).len());
        let settings = SolverSettings {
            method: method.into(),
            fixed_steps: Some(1),
            dtype,
            ..Default::default()
        };
        let solver = Solver::new(gpu, &law, &exact.grid, &settings).unwrap();
        let first = Tensor::from_f64(gpu, &[1, points, 1], dtype, exact.frame(0, 0));
        let errors = |&count: &usize| {
            let found = solver.solve(&first, &[closed(count + 1, SPAN)]).unwrap().states;
            let last = found.read_f64().unwrap().split_off((count - 1) * points);
            izip!(last, exact.frame(0, 1)).map(|(found, exact)| found - exact).collect()
        };
        counts.iter().map(errors).collect()
    }
}

fn size(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(|own| own * own).sum::<f64>() / count).sqrt()
}

/// Checks the order at which `errors` fall as steps halve. In f32 they end in rounding, and can only
/// be held to that.
fn assert_order(gpu: &Gpu, errors: [f64; 2], least: f64, what: String) {
    let order = (errors[0] / errors[1]).log2();
    println!("{what}: order {order:.1}, error {:.0e}", errors[1]);
    assert!(order > least || (!gpu.has_f64() && errors[1] < 1e-5), "{what}: order {order:.2}");
}

#[test]
fn each_kind_of_end_has_its_order_in_space() {
    let gpu = gpu();
    for (ends, rate, is_centred, least) in [
        (DIRICHLET, HEAT, false, 4.5),
        (NEUMANN, HEAT, false, 4.5),
        (ROBIN, HEAT, true, 4.5),
        (RESTING, HEAT, true, 4.0),
        (DIRICHLET, FLUX, true, 4.5),
        (ROBIN, FLUX, false, 4.5),
        // It conserves exactly, which costs order where a source has a slope.
        (RESTING, FLUX, false, 1.8),
        ("'open'", CARRIED, false, 3.7),
    ] {
        let case = Case { ends, rate, is_centred };
        let error = |cells| size(case.errors(&gpu, cells, "tsit5", &[400]).remove(0).into_iter());
        assert_order(&gpu, [16, 32].map(error), least, format!("{case:?}"));
    }
}

#[test]
fn each_kind_of_end_keeps_the_order_in_time() {
    let gpu = gpu();
    for (ends, rate, method, least) in [
        (DIRICHLET, HEAT, "tsit5", 4.5),
        (NEUMANN, HEAT, "tsit5", 4.5),
        ("'open'", CARRIED, "tsit5", 4.5),
        (RESTING, FLUX, "tsit5", 4.5),
        (ROBIN, FLUX, "rkc2", 1.8),
        (DIRICHLET, HEAT, "rkc2", 1.8),
    ] {
        let case = Case { ends, rate, is_centred: false };
        // The error in space is the same in all, and drops out.
        let all = case.errors(&gpu, 16, method, &[100, 200, 400]);
        let gap = |own: usize| size(izip!(&all[own], &all[own + 1]).map(|(a, b)| a - b));
        assert_order(&gpu, [0, 1].map(gap), least, format!("{method} on {case:?}"));
    }
}
