//! Problems on which a solver may write a wrong field without a word.

use std::f64::consts::{PI, TAU};

use fieldwright::Dataset;
use fieldwright::pde::{Outcome, SimulateOptions, simulate};
use itertools::Itertools;

use super::{
    assert_near, assert_solves, centres, closed, first_frame, parsed, periodic, simulated, table,
};
use crate::common::{gpu, message};

fn on_a_circle<const FIELDS: usize>(
    names: [&str; FIELDS],
    values: impl Fn(f64, f64) -> [f64; FIELDS],
) -> Dataset {
    table(names, closed(6, 2.0), &[periodic(32, TAU)], |t, x| values(t, x[0]))
}

fn assert_within(data: &Dataset, [low, high]: [f64; 2]) {
    let (least, most) = data.flat().iter().minmax().into_option().unwrap();
    assert!(*least > low - 1e-4 && *most < high + 1e-4, "it runs from {least} to {most}");
}

#[test]
fn a_small_field_that_starts_at_rest_has_its_own_tolerance() {
    let grown = |t: f64, x: f64| (1.0 - (-t).exp()) * x.sin();
    let file = "boundary = 'periodic'; accuracy = 8; equations.u = 'u_xx + 1e-9*sin(x)'";
    assert_solves(file, &on_a_circle(["u"], |t, x| [1e-9 * grown(t, x)]), 1e-4);
    let file = "boundary = 'periodic'; [equations]; T = '0.1*T_xx'; c = 'c_xx + 1e-6*sin(x)'";
    let exact = |t: f64, x: f64| [300.0 + 20.0 * (-0.1 * t).exp() * x.cos(), 1e-6 * grown(t, x)];
    assert_solves(file, &on_a_circle(["T", "c"], exact), 1e-4);
}

#[test]
fn offsets_in_a_field_and_in_time_keep_their_digits() {
    let exact = on_a_circle(["u"], |t, x| [101325.0 + (-0.1 * t).exp() * (x - t).sin()]);
    assert_solves("boundary = 'periodic'; equations.u = '-u_x + 0.1*u_xx'", &exact, 1e-5);
    let exact = table(["u"], closed(4, 1.0), &[closed(33, 1.0)], |t, x| {
        [101325.0 + (3.0 * (x[0] - t)).sin()]
    });
    let file = "boundary.x.value = '101325 + sin(3*(x - t))'; equations.u = '-dx(3*u)/3'";
    assert_solves(file, &exact, 1e-4);
    let times = closed(6, 5000.0).iter().map(|own| 1.7e9 + own).collect();
    let exact = table(["u"], times, &[periodic(8, 1.0)], |t, _| [(0.001 * t).sin()]);
    assert_solves("boundary = 'periodic'; equations.u = '0.001*cos(0.001*t)'", &exact, 1e-4);
}

#[test]
fn points_that_evolve_alone_need_not_be_smooth() {
    let exact = on_a_circle(["u"], |t, x| [1.0 / (t + 2.0 + (100.0 * x * x).sin())]);
    assert_solves("boundary = 'periodic'; equations.u = '-u^2'", &exact, 1e-5);
}

#[test]
fn a_field_that_is_only_rounding_raises_no_doubt() {
    let start = on_a_circle(["u", "v", "w"], |t, x| [(x - t).sin(), (x - t).sin() / 3.0, 0.0]);
    let file = "boundary = 'periodic'; [equations]; u = '-u_x'; v = '-v_x'; w = 'u - 3*v'";
    let found = simulated(file, &start);
    assert!(found.doubts.is_empty() && found.data.field(2).iter().all(|own| own.abs() < 1e-5));
}

/// Burgers' equation from u = sin(x), by the Cole-Hopf integral. With no viscosity it is Lax and
/// Oleinik's formula, which gives the entropy solution.
fn steepening(viscosity: f64) -> Dataset {
    table(["u"], closed(5, 2.0), &[centres(64, TAU)], |t, x| {
        if t == 0.0 {
            return [x[0].sin()];
        }
        let speeds = closed(4001, 5.0).into_iter().map(|own| own - 2.5).collect_vec();
        let action = |speed: &f64| t * speed * speed / 2.0 - (x[0] - speed * t).cos();
        let least = speeds.iter().map(action).fold(f64::INFINITY, f64::min);
        let weight = |speed: &f64| ((least - action(speed)) / (2.0 * viscosity + 1e-12)).exp();
        let total: f64 = speeds.iter().map(weight).sum();
        [speeds.iter().map(|own| own * weight(own)).sum::<f64>() / total]
    })
}

#[test]
fn a_front_thinner_than_a_cell_and_a_shock_do_not_ring() {
    for (rate, viscosity) in [("-u*u_x + 0.02*u_xx", 0.02), ("-u*u_x", 0.0)] {
        let exact = steepening(viscosity);
        let found = simulated(&format!("boundary = 'periodic'; equations.u = '{rate}'"), &exact);
        assert_near(&found.data, &exact, 0.01, rate);
        assert_within(&found.data, [-1.0, 1.0]);
        assert!(viscosity > 0.0 || found.doubts[0].contains("fronts"));
    }
}

#[test]
fn a_step_is_carried_without_ringing() {
    let step = |t: f64, x: &[f64]| [f64::from(x[0] - 0.5 * t < 0.2)];
    let exact = table(["u"], closed(6, 1.0), &[centres(50, 1.0)], step);
    let found = simulated("boundary = 'open'; equations.u = '-0.5*u_x'", &first_frame(&exact));
    assert_near(&found.data, &exact, 0.05, "a step");
    assert_within(&found.data, [0.0, 1.0]);
}

#[test]
fn stated_differences_that_do_not_resolve_a_front_are_doubted() {
    let file = "boundary = 'periodic'; accuracy = 2; equations.u = '-u_x'";
    let step = on_a_circle(["u"], |_, x| [f64::from(x < 2.0)]);
    assert!(simulated(file, &step).doubts[0].contains("leave out accuracy"));
}

#[test]
fn a_pulse_leaves_through_a_fixed_end() {
    let pulse = |t: f64, x: &[f64]| [(-((x[0] - t - 0.5) / 0.1).powi(2)).exp()];
    let exact = table(["u"], closed(7, 1.5), &[closed(101, 1.0)], pulse);
    assert_solves("boundary = 'fixed'; equations.u = '-u_x'", &exact, 1e-3);
}

#[test]
fn a_stiff_linear_part_takes_exponential_steps() {
    // Swift-Hohenberg, with a force that makes 1 + cos(t) sin(x) sin(y) a solution.
    let file = "boundary = 'periodic'; define.e = '1 + cos(t)*sin(x)*sin(y)'; [equations]
        u = '-0.7*u - 2*laplace(u) - laplace(laplace(u)) - u^3 + 0.7*e + e^3 - sin(t)*sin(x)*sin(y)'";
    let space = [periodic(64, TAU), periodic(64, TAU)];
    let exact =
        table(["u"], closed(3, 2.0), &space, |t, x| [1.0 + t.cos() * x[0].sin() * x[1].sin()]);
    let (gpu, law) = (gpu(), parsed(file));
    let solver = fieldwright::pde::Solver::new(&gpu, &law, &exact.grid, &Default::default());
    assert_eq!(solver.unwrap().tableau().order, 4);
    assert_solves(file, &exact, 1e-4);

    let options = SimulateOptions { method: Some("etdrk4".into()), ..Default::default() };
    let bounded = parsed(&file.replace("periodic", "fixed"));
    assert!(message(simulate(&gpu, &bounded, &exact, &options, &())).contains("periodic axes"));
}

#[test]
fn a_gas_divides_by_its_density() {
    // A simple wave of an isothermal gas: u = log(rho) is carried at u + 1.
    let wave = |t: f64, x: f64| {
        let u = (0..60).fold(0.0, |u: f64, _| 0.1 * (x - (u + 1.0) * t).sin());
        [u.exp(), u]
    };
    let file = "boundary = 'periodic'; [equations]; rho = '-dx(rho*u)'; u = '-u*u_x - rho_x/rho'";
    assert_solves(file, &on_a_circle(["rho", "u"], wave), 1e-4);
}

#[test]
fn a_string_centred_cells_a_driven_end_and_two_kinds_of_end() {
    let line = |x: Vec<f64>, u: fn(f64, f64) -> f64| {
        table(["u"], closed(8, 1.0), &[x], |t, x| [u(t, x[0])])
    };
    let string = line(closed(41, 1.0), |t, x| (TAU * t).cos() * (PI * x).sin());
    assert_solves("boundary = 'fixed'; equations.u_tt = '4*u_xx'", &string, 1e-4);
    let cells = line(centres(20, 1.0), |t, x| (-0.1 * PI * PI * t).exp() * (PI * x).cos());
    assert_solves(
        "boundary = 'zero-flux'; centred = ['x']; equations.u = '0.1*u_xx'",
        &cells,
        1e-4,
    );
    let driven = line(closed(41, 1.0), |t, x| (-2.0 * x).exp() * (4.0 * t - 2.0 * x).sin());
    let file = "boundary.x = [{ value = 'sin(4*t)' }, { value = 'exp(-2)*sin(4*t - 2)' }]
        equations.u = '0.5*u_xx'";
    assert_solves(file, &driven, 1e-4);
    // The surface jumps to one at the start.
    let soil = line(closed(41, 1.0), |t, x| {
        let mode = |k: f64| 2.0 / k * (-0.2 * k * k * t).exp() * (k * x).sin();
        let modes = (0..40).map(|own| mode(PI * (f64::from(own) + 0.5)));
        if t > 0.0 { 1.0 - modes.sum::<f64>() } else { f64::from(x == 0.0) }
    });
    assert_solves("boundary.x = ['fixed', 'zero-flux']; equations.u = '0.2*u_xx'", &soil, 1e-3);
}

#[test]
fn an_equation_with_no_solution_is_not_written() {
    let start = on_a_circle(["u"], |_, x| [x.sin()]);
    let law = parsed("boundary = 'periodic'; equations.u = '-u_xx'");
    let found = simulate(&gpu(), &law, &start, &Default::default(), &()).unwrap();
    assert!(found.count(Outcome::Finished) == 0 && found.data.frame(0, 5)[0].is_nan());
}

#[test]
fn exponential_steps_follow_a_force_that_the_state_has_no_part_in() {
    let file = "boundary = 'periodic'; equations.u = 'u_xx + (40*cos(40*t) + sin(40*t))*sin(x)'";
    let exact =
        table(["u"], closed(4, 2.0), &[periodic(16, TAU)], |t, x| [(40.0 * t).sin() * x[0].sin()]);
    assert_solves(file, &exact, 1e-4);
}
