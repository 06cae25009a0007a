//! Equation files, stencils, and the solver against exact and independent solutions.

use fieldwright::data::{Grid, score};
use fieldwright::gpu::Options;
use fieldwright::pde::*;
use fieldwright::{DType, Dataset, Gpu, Tape, Tensor};
use rand::{SeedableRng, rngs::ChaCha8Rng, seq::IndexedRandom};
use serde_json::json;
use std::f64::consts::TAU;

use crate::common::{Folder, assert_same_terms, gpu, law, message, outside_data, steps, tabulate};

#[test]
fn equations_are_multiplied_out() {
    let typed =
        law("fixed", 2, "h = '−(2 + h)*(u_x - 1e-1) - -u**2/4'\nu = '(u + h_yx)^2 - u*u - h_xy^2'");
    let plain = law("fixed", 2, "h = '-2*u_x - h*u_x + 0.2 + 0.1*h + 0.25*u^2'\nu = '2*u*h_xy'");
    assert_same_terms(&typed.pruned(), &plain, 1e-15);
}

#[test]
fn mistakes_are_named() {
    let fields = ["u".to_owned()];
    for (text, cause) in [
        ("u*v", "unknown term 'v'"),
        ("u_t", "unknown term 'u_t'"),
        ("0.01 u_xx", "before 'u_xx'"),
        ("u/0", "not finite"),
        ("dx(u^2)", "write it out"),
        ("min(u)", "expected ','"),
        ("(u", "expected ')'"),
        ("u +", "expected a number"),
        (&"(".repeat(60_000), "nests"),
    ] {
        assert!(message(parse_polynomial(text, &fields)).contains(cause), "{text}");
    }
    let named = |name: &str| {
        format!("boundary = 'fixed'\n[equations]\nu = '1'\n{name} = '1'").parse::<Law>()
    };
    assert!(message(named("'v; } fn'")).contains("cannot name a field"));
    assert!(message(named("u_x")).contains("cannot name a field"));
}

#[test]
fn a_mistake_in_a_file_has_its_line_and_a_remedy() {
    let chain: String =
        (0..40).map(|own| format!(";a{} = 'sin(a{own}) + cos(a{own})'", own + 1)).collect();
    let with_ends: String = (0..=40).map(|own| format!(";a{own} = 'fixed'")).collect();
    for (lines, line, remedy) in [
        ("accuracy = 3", 2, "leave it out for the best"),
        ("centred = ['t']", 2, "only x, y and z"),
        ("inputs = ['u']", 2, "rename it"),
        ("[parameters];nu = 'a'", 3, "{ guess = NUMBER }"),
        ("[parameters];nu.gues = 1", 3, "write guess or value"),
        ("[parameters];nu.value = [1, 2]", 3, "add per"),
        ("[parameters];accuracy = 2", 3, "above the first heading"),
        ("[define];a = 'b';b = 'a'", 3, "lead back to itself"),
        ("[define];a = 'nu*u'", 3, "declare it in [parameters]"),
        ("equations.u_tt = 'u'", 2, "keep one"),
        ("[boundary];x = ['fixed']", 3, "the low and the high end"),
        ("[boundary];x = ['fixed', 'periodic']", 3, "make both so"),
        ("[boundary];x.value = '2*u_x'", 3, "write a Robin condition as"),
        ("[boundary];x = 'fixed';centred = ['x']", 4, "above the first heading"),
        ("[boundary];v = 'fixed'", 3, "nor one of u"),
        (&format!("[define];a0 = 'u'{chain};[boundary]{with_ends}"), 14, "too large"),
    ] {
        let ends = if lines.contains("[boundary]") { "" } else { "boundary = 'fixed'" };
        let file = format!("equations.u = 'u_xx';{lines}").replace(';', "\n");
        let file = file.replacen("\n[", &format!("\n{ends}\n["), 1);
        let file = if lines.starts_with('[') { file } else { format!("{file}\n{ends}") };
        let (message, line) =
            (message(file.parse::<Law>()), line + u32::from(lines.starts_with('[')));
        assert!(
            message.starts_with(&format!("line {line}")) && message.contains(remedy),
            "{message}"
        );
    }
    assert!(message("equations.u = 'u'".parse::<Law>()).contains("put a line such as boundary"));
}

const WHOLE_LANGUAGE: &str = r#"
accuracy = "spectral"
inputs = ["f", "rho"]
centred = ["x"]

[boundary]
x = [{ value = "a*sin(4*t)" }, { slope = "-2*u" }]
y = ["open", "zero-flux"]
z = "periodic"
mu = { x = "zero-flux", y = { value = 1 } }

[parameters]
g = 9.81
a = { guess = 2 }
nu = { value = [0.1, 0.2], std = [0.01, 0.02], per = "sample" }
K = { guess = 0.5, per = "point" }

[define]
mu = "speed^1.5 - u_xx"
psi = "inverse_laplace(u)"
speed = "sqrt(max(g*u, 0))"

[equations]
u_tt = "dx(K*u_x)/rho - nu*u_t + f*tanh(psi_y) + laplace(mu)"
"#;

#[test]
fn the_whole_language_is_saved_and_read_back() {
    let law: Law = WHOLE_LANGUAGE.parse().unwrap();
    let again: Law = law.to_toml().parse().unwrap();
    assert_eq!((again.to_toml(), again.named_terms()), (law.to_toml(), law.named_terms()));
    assert!(again.parameters().eq(law.parameters()) && law.parameters().count() == 3);
}

#[test]
fn inspect_shows_the_scheme_the_ends_and_what_is_given() {
    let folder = Folder::new();
    std::fs::write(folder.path("law.toml"), WHOLE_LANGUAGE).unwrap();
    let report = folder.run("inspect law.toml");
    assert_eq!(
        (&report["accuracy"], &report["inputs"]),
        (&json!("spectral"), &json!(["f", "rho"]))
    );
    assert_eq!(report["ends"]["u"]["y"], json!(["\"open\"", "\"zero-flux\""]));
    assert_eq!(
        report["parameters"]["nu"],
        json!({ "value": [0.1, 0.2], "std": [0.01, 0.02], "per": "sample" })
    );
    assert_eq!(folder.run("inspect burgers")["accuracy"], 2);
    assert_eq!(folder.run("inspect wave")["accuracy"], "best");
}

#[test]
fn whatever_parses_is_saved_and_read_back_exactly() {
    let pieces = ["u", "v_xx", "0.1", "3e-9", "+", "-", "*", "/", "^2", "(", ")", " ", "é"];
    let (folder, mut random) = (tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(0));
    let mut parsed = 0;
    for _ in 0..3000 {
        let text: String = (0..7).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let file = format!(
            "boundary = {{ x = 'fixed', y = 'periodic' }}\n[equations]\nu = '{text}'\nv = 'u'"
        );
        let Ok(law) = file.parse::<Law>() else { continue };
        law.save(folder.path().join("law.toml")).unwrap();
        assert_eq!(Law::open(folder.path().join("law.toml")).unwrap(), law, "{text}");
        parsed += 1;
    }
    assert!(parsed > 10);
}

#[test]
fn stencils_have_their_order_of_accuracy() {
    for (order, accuracy) in itertools::iproduct!(1..=4, ACCURACIES) {
        let error = |points: usize| {
            let step = TAU / points as f64;
            let wave: Vec<f64> = steps(points, step).iter().map(|x| (x + 1.0).sin()).collect();
            let found = Stencil::central([order, 0], accuracy).apply(
                &wave,
                &[points],
                Boundaries::All(Boundary::Periodic),
            );
            (found[0] / step.powi(order as i32) - (1.0 + order as f64 * TAU / 4.0).sin()).abs()
        };
        let rate = (error(16) / error(32)).log2();
        assert!(
            (rate - accuracy as f64).abs() < 0.2,
            "derivative {order}: rate {rate}, not {accuracy}"
        );
    }
}

/// The Cole-Hopf solution of u_t = -u u_x + 0.1 u_xx on a circle.
fn exact_burgers(size: f64, length: f64, time: f64) -> Dataset {
    tabulate(2, steps(6, 0.4 * time), steps(100, TAU * length / 100.0), |sample, t, x| {
        let (decay, x) = ((0.5 + 0.2 * sample as f64) * (-0.1 * t / time).exp(), x / length);
        size * 0.2 * decay * x.sin() / (1.0 + decay * x.cos())
    })
}

#[test]
fn simulation_follows_an_exact_solution_in_any_units() {
    let gpu = gpu();
    for (size, length, time) in [(1.0, 1.0, 1.0), (1e25, 1e-12, 1e9)] {
        let exact = exact_burgers(size, length, time);
        let (speed, viscosity) = (length / time / size, 0.1 * length * length / time);
        let law = law("periodic", 8, &format!("u = '-{speed:e}*u*u_x + {viscosity:e}*u_xx'"));
        let found = simulate(&gpu, &law, &exact, &SimulateOptions::default(), &()).unwrap().data;
        assert!(score(&found, &exact, None).unwrap().relative_l2 < 2e-6);
    }
}

#[test]
fn discrete_residuals_are_those_of_central_differences() {
    let (gpu, data) =
        (gpu(), tabulate(1, vec![0.0, 1.0, 3.0, 4.0], steps(2, 1.0), |_, t, _| t * t));
    let settings =
        SolverSettings { method: "euler".into(), fixed_steps: Some(1), ..Default::default() };
    let solver =
        Solver::new(&gpu, &law("periodic", 2, "u = '2*u'"), &data.grid, &settings).unwrap();
    let fields = Tensor::from_f64(&gpu, data.values.shape(), DType::F32, data.flat());
    let residuals = solver.discrete_residuals(&fields, &data.grid.times).unwrap().residuals;
    assert_eq!(residuals.read().unwrap(), [1.5, 1.5, -19.5, -19.5]);
}

#[test]
fn a_trajectory_that_blows_up_fails_alone() {
    let exact =
        tabulate(2, steps(4, 0.4), steps(8, 1.0), |sample, t, _| 1.0 / (2.0 - sample as f64 - t));
    let found =
        simulate(&gpu(), &law("periodic", 2, "u = 'u^2'"), &exact, &Default::default(), &())
            .unwrap();
    assert_eq!(found.outcomes, [Outcome::Finished, Outcome::BlownUp]);
    assert!((found.data.frame(0, 3)[0] - 1.25).abs() < 1e-5);
    assert!((found.data.frame(1, 2)[0] - 5.0).abs() < 1e-4 && found.data.frame(1, 3)[0].is_nan());
}

#[test]
fn a_low_binding_limit_splits_the_jobs_and_changes_nothing() {
    let data = exact_burgers(1.0, 1.0, 1.0);
    let gradient = |max_binding| {
        let gpu = Gpu::open(Options { max_binding, ..Default::default() }).unwrap();
        let solver =
            Solver::new(&gpu, &System::Burgers.law(), &data.grid, &Default::default()).unwrap();
        let tape = Tape::new();
        let fields =
            tape.watch(&Tensor::from_f64(&gpu, data.values.shape(), DType::F32, data.flat()));
        let loss = solver.look_ahead(&fields, &data.grid.times).unwrap().residuals.square().sum();
        tape.gradient(&loss, &fields).read().unwrap()
    };
    assert_eq!(gradient(Some(100 << 10)), gradient(None));
}

#[test]
fn simulation_reproduces_the_references() {
    let gpu = gpu();
    for system in [System::Burgers, System::ShallowWater, System::NavierStokes] {
        let Some(path) = outside_data(&format!("reference/{}.npz", system.name())) else { return };
        let reference = Dataset::open(path).unwrap();
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F64, 1e-7)]
            .into_iter()
            .take(1 + usize::from(gpu.has_f64()))
        {
            let options = SimulateOptions { dtype: Some(dtype), ..Default::default() };
            let found = simulate(&gpu, &system.law(), &reference, &options, &()).unwrap();
            let error = score(&found.data, &reference, None).unwrap().relative_l2;
            println!("{system:?} in {dtype:?}: {error:.1e}");
            assert!(error < tolerance);
        }
    }
}

#[test]
fn each_tableau_has_its_order_of_convergence() {
    let gpu = gpu();
    // A device without f64 has too few digits to show any order but Euler's.
    let (dtype, tolerance) = if gpu.has_f64() { (DType::F64, 1e-14) } else { (DType::F32, 1e-6) };
    let data = tabulate(1, vec![0.0, 2.0], steps(2, 1.0), |_, _, _| 1.0);
    let exact = 1.0 / 3.0;
    for method in Tableau::names().filter(|&name| gpu.has_f64() || name == "euler") {
        let error = |steps| {
            let settings = SolverSettings {
                method: method.to_owned(),
                fixed_steps: Some(steps),
                rtol: tolerance,
                atol: tolerance,
                dtype,
                ..Default::default()
            };
            let solver =
                Solver::new(&gpu, &law("periodic", 2, "u = '-u^2'"), &data.grid, &settings);
            let start = Tensor::from_f64(&gpu, &[1, 2, 1], dtype, data.frame(0, 0));
            let solution = solver.unwrap().solve(&start, std::slice::from_ref(&data.grid.times));
            (solution.unwrap().states.read_f64().unwrap()[0] - exact).abs()
        };
        let order = Tableau::named(method).unwrap().order;
        // Few enough steps that the error is still far above rounding.
        let steps = 1024 >> order.clamp(4, 7);
        let rate = (error(steps) / error(2 * steps)).log2();
        println!("{method}: rate {rate:.2}");
        assert!(rate > order as f64 - 0.4 && rate < order as f64 + 1.0, "{method}: rate {rate}");
    }
}

#[test]
fn a_stiff_equation_is_solved_without_being_told() {
    // The explicit method would need ten million steps a frame.
    let (points, step) = (32, TAU / 32.0);
    let (x, times) = (steps(points, step), steps(3, 0.5));
    let rate = 4.0 * (step / 2.0).sin().powi(2) / (step * step);
    let values =
        itertools::iproduct!(&times, &x).flat_map(|(t, x)| [(-rate * t).exp() * x.sin(); 2]);
    let values = values.collect();
    let exact = Dataset::new(Grid { times, space: vec![x] }, vec!["u".into(), "v".into()], values);
    let law = law("periodic", 2, "u = 'v_xx'\nv = '1e8*(u - v)'");
    let found = simulate(&gpu(), &law, &exact, &Default::default(), &()).unwrap();
    assert!(score(&found.data, &exact, None).unwrap().relative_l2 < 1e-5);
}
