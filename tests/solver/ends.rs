//! Ends, walls and what the data gives, through `simulate`.

use std::f64::consts::{PI, TAU};

use fieldwright::Dataset;
use itertools::{Itertools, izip};

use super::{assert_near, assert_solves, centres, closed, first_frame, periodic, simulated, table};

fn assert_conserved(data: &Dataset) {
    let total = |own| data.frame(0, own).iter().filter(|own| !own.is_nan()).sum::<f64>();
    let drifts = (1..data.grid.times.len()).map(|own| total(own) / total(0) - 1.0).collect_vec();
    assert!(drifts.iter().all(|own| own.abs() < 2e-6), "the sum drifts by {drifts:?}");
    assert!(izip!(data.frame(0, 0), data.frame(0, 1)).any(|(a, b)| (a - b).abs() > 0.01));
}

#[test]
fn flux_form_conserves_between_ends_and_around_a_mask() {
    let space = [centres(24, 1.0), centres(20, 1.0)];
    let start = table(["u"], closed(3, 0.3), &space, |_, x| {
        let is_masked = (x[0] - 0.5).hypot(x[1] - 0.5) < 0.2;
        [if is_masked { f64::NAN } else { 2.0 + (TAU * x[0]).cos() * (PI * x[1]).cos() }]
    });
    let file = "accuracy = 4; centred = ['y']; boundary = { x = 'periodic', y = 'zero-flux' }
        equations.u = 'dx(0.05*u*u_x) - 0.1*dx(u) + dy(0.05*u*u_y)'";
    let found = simulated(file, &start).data;
    assert_conserved(&found);
    assert!(izip!(found.flat(), start.flat()).all(|(a, b)| a.is_nan() == b.is_nan()));
}

#[test]
fn cahn_hilliard_conserves_with_ends_for_its_potential() {
    let start = |_, x: &[f64]| [0.3 + 0.3 * (3.0 * PI * x[0]).cos()];
    let file = "centred = ['x']; boundary = { x = 'zero-flux', mu = 'zero-flux' }
        define.mu = 'u^3 - u - 0.002*u_xx'; equations.u = 'dx((1.2 - u^2)*mu_x)'";
    let found = simulated(file, &table(["u"], closed(3, 0.2), &[centres(64, 1.0)], start)).data;
    assert_conserved(&found);
    let (least, most) = found.frame(0, 2).iter().minmax().into_option().unwrap();
    assert!(*least < -0.8 && *most > 0.9, "the phases are {least} and {most}");
}

#[test]
fn a_wall_is_a_zero_flux_end_between_cells() {
    let cosine = |t: f64, x: f64| (-0.1 * PI * PI * t).exp() * (PI * x).cos();
    let exact = table(["u"], closed(4, 1.0), &[centres(30, 1.5)], |t, x| [cosine(t, x[0])]);
    let mut start = exact.clone();
    start.values.indexed_iter_mut().filter(|own| own.0[2] >= 20).for_each(|own| *own.1 = f64::NAN);
    let found = simulated("boundary = 'periodic'; equations.u = '0.1*u_xx'", &start).data;
    let mut open = izip!(found.flat(), exact.flat(), start.flat()).filter(|own| !own.2.is_nan());
    assert!(open.all(|(found, exact, _)| (found - exact).abs() < 1e-5));
}

#[test]
fn walls_turn_water_back_in_either_form() {
    let exact = table(["h", "u"], closed(6, 10.3), &[centres(48, 1.5)], |t, x| {
        let ((sin_x, cos_x), (sin_t, cos_t)) = ((PI * x[0]).sin_cos(), (PI * t).sin_cos());
        if x[0] < 1.0 { [1.0 + 1e-6 * cos_x * cos_t, 1e-6 * sin_x * sin_t] } else { [f64::NAN; 2] }
    });
    for rates in
        ["u = '-u*u_x - h_x'; h = '-u*h_x - h*u_x'", "h = '-dx(u)'; u = '-dx(u^2/h + h^2/2)'"]
    {
        let found = simulated(&format!("boundary = 'periodic'; [equations]; {rates}"), &exact).data;
        let gaps =
            izip!(found.flat(), exact.flat()).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
        assert!(gaps < 1e-9, "{rates}: {gaps:e}");
    }
}

#[test]
fn waves_in_flux_form_stay_true_for_a_long_time() {
    // The root of tan(k) = -k / 2.
    let k = 2.288929728103404;
    for (centred, x) in [("", closed(33, 1.0)), ("centred = ['x']", centres(32, 1.0))] {
        let exact = table(["u"], closed(6, 100.0), &[x], |t, x| [(k * x[0]).sin() * (k * t).cos()]);
        let file =
            "boundary.x = [{ value = 0 }, { slope = '-2*u' }]; equations.u_tt = 'dx(4*u_x)/4'";
        assert_solves(&format!("{centred}; {file}"), &exact, 1e-3);
    }
}

#[test]
fn the_rate_at_a_driven_end_follows_its_value() {
    let wave = |t: f64, x: &[f64]| [(3.0 * (x[0] - t)).sin(), -3.0 * (3.0 * (x[0] - t)).cos()];
    let exact = table(["u", "u_t"], closed(6, 2.0), &[closed(33, 1.0)], wave);
    let file = "boundary.x = { value = 'sin(3*(x - t))' }; equations.u_tt = 'u_xx'";
    assert_solves(file, &exact, 1e-4);
}

#[test]
fn waves_leave_by_open_ends_and_enter_from_the_data() {
    let (times, x) = (closed(11, 1.0), [closed(81, 1.0)]);
    let pulse = |x: f64| 1e-4 * (-((x - 0.5) / 0.1).powi(2)).exp();
    let both = |t: f64, x: &[f64]| [pulse(x[0] - t), pulse(x[0] + t)];
    let string = table(["u"], times.clone(), &x, |t, x| [both(t, x).iter().sum()]);
    assert_solves("boundary = 'open'; equations.u_tt = 'u_xx'", &string, 1e-3);
    let water = table(["h", "u"], times.clone(), &x, |t, x| {
        let [right, left] = both(t, x);
        [1.0 + right + left, right - left]
    });
    let file = "boundary = 'open'; [equations]; h = '-dx(h*u)'; u = '-u*u_x - h_x'";
    assert_solves(file, &water, 3e-3);
    let river = table(["u"], times, &x, |t, x| [(-0.09 * t).exp() * (3.0 * (x[0] - t)).sin()]);
    let found = simulated("boundary = 'open'; equations.u = '-u_x + 0.01*u_xx'", &river);
    assert_near(&found.data, &river, 1e-4, "a river");
}

#[test]
fn a_box_has_other_ends_on_each_face() {
    let file = "centred = ['y']; define.e = 'exp(-0.5*t)*cos(y + 0.3)*sin(pi/2*z)'; [boundary]
        x = [{ value = 'e*sin(0.5)' }, { slope = '2*e*cos(2.5)' }]
        y = [{ slope = '-sin(0.3)/cos(0.3)*u' }, { value = 'e*sin(2*x + 0.5)' }]
        z = ['fixed', 'zero-flux']; [equations]; u = '0.1*laplace(u) + 0.1*pi^2/4*u'";
    let space = [closed(15, 1.0), centres(12, 1.0), closed(11, 1.0)];
    let exact = table(["u"], closed(3, 0.4), &space, |t, x| {
        [(-0.5 * t).exp() * (2.0 * x[0] + 0.5).sin() * (x[1] + 0.3).cos() * (PI / 2.0 * x[2]).sin()]
    });
    assert_solves(file, &exact, 1e-4);
}

#[test]
fn the_walls_of_a_channel_set_its_stream_function() {
    let file = "boundary = { x = 'periodic', y = 'fixed', psi = { value = '-y' } }
        define.psi = 'inverse_laplace(w)'; equations.w = 'psi_y*w_x - psi_x*w_y + 0.1*laplace(w)'";
    let exact = table(["w"], closed(4, 1.0), &[periodic(17, TAU), closed(21, PI)], |t, x| {
        [(-0.2 * t).exp() * (x[0] - t).sin() * x[1].sin()]
    });
    assert_solves(file, &exact, 1e-5);
}

#[test]
fn a_periodic_axis_may_be_of_prime_length_and_repeat_its_end() {
    let exact = table(["u"], closed(4, 1.0), &[closed(38, TAU)], |t, x| {
        let decay = 0.5 * (-0.1 * t).exp();
        [0.2 * decay * x[0].sin() / (1.0 + decay * x[0].cos())]
    });
    assert_solves("boundary = 'periodic'; equations.u = '-u*u_x + 0.1*u_xx'", &exact, 1e-5);
}

#[test]
fn two_layers_conduct_in_series() {
    let (x, conductivity) = (centres(20, 1.0), |x: &f64| if *x < 0.5 { 1.0 } else { 0.1 });
    let steady = |x: f64| (x.min(0.5) + 10.0 * (x - 0.5).max(0.0)) / 5.5;
    let mut exact = table(["u"], closed(3, 2.0), std::slice::from_ref(&x), |_, x| [steady(x[0])]);
    exact.labels.maps.insert("K".into(), x.iter().map(conductivity).collect());
    let file = "centred = ['x']; inputs = ['K']; boundary.x = [{ value = 0 }, { value = 1 }]
        equations.u = 'dx(K*u_x)'";
    assert_near(&simulated(file, &first_frame(&exact)).data, &exact, 3e-3, "two layers");
}

#[test]
fn an_input_that_jumps_does_not_overshoot() {
    let exact = table(["u", "f"], closed(11, 1.0), &[periodic(8, TAU)], |t, x| {
        [(t - 0.45).max(0.0), f64::from(t > 0.45)].map(|own| own * (2.0 + x[0].sin()))
    });
    let found = simulated("boundary = 'periodic'; inputs = ['f']; equations.u = 'f'", &exact);
    assert_near(&found.data, &exact, 1e-5, "an input");
}

#[test]
fn parameters_are_numbers_or_differ_by_sample_or_by_point() {
    let x = periodic(8, TAU);
    let map = x.iter().map(|x| 0.5 * x.sin()).collect_vec();
    let file = format!(
        "boundary = 'periodic'; equations.u = '(a*b + c + K)*u'; [parameters]; a = 2; b.guess = -0.5
        c = {{ value = [0.1, 0.3], per = 'sample' }}; K = {{ value = {map:?}, per = 'point' }}"
    );
    let exact = crate::common::tabulate(2, closed(3, 0.2), x, |sample, t, x| {
        ((0.2 * sample as f64 - 0.9 + 0.5 * x.sin()) * t).exp()
    });
    assert_near(&simulated(&file, &exact).data, &exact, 1e-4, "parameters");
}
