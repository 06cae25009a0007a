//! Runs each family of `selftest` as a test, on whatever driver the environment selects.

use fieldwright::gpu::{Options, Target, adapters};
use fieldwright::selftest::selftest;

/// Runs the checks whose names contain `filter`, and returns how many there are.
fn count_passed(options: &Options, filter: &str) -> usize {
    let report = selftest(options, filter, &()).unwrap();
    assert!(report.failed.is_empty(), "{:#?}", report.failed);
    report.passed.len()
}

macro_rules! families {
    ($($family:ident),*) => {$(
        #[test]
        fn $family() {
            assert!(count_passed(&Options::default(), concat!(stringify!($family), ": ")) > 0);
        }
    )*};
}
families!(attention, conv, elementwise, fft, ladder, layout, matmul, modes, norm);
families!(optimiser, random, reduce, schemes, solver, sparse, tiles);

#[test]
fn mixed_runs_wherever_there_are_matrix_units() {
    let has_units = adapters().unwrap()[0].matrix_units.is_some();
    for imitating in [None, Some(Target::Msl)] {
        let passed = count_passed(&Options { imitating, ..Default::default() }, "mixed: ");
        assert_eq!(passed > 0, has_units);
    }
}

#[test]
fn the_solver_as_metal_and_dx12_get_it() {
    let metal = ["coupled", "channel"].map(|name| (Target::Msl, name));
    let dx12 = ["coupled", "walled plane", "kvaerno5"].map(|name| (Target::Hlsl, name));
    for (target, name) in metal.into_iter().chain(dx12) {
        let options = Options { imitating: Some(target), ..Default::default() };
        assert_eq!(count_passed(&options, &format!("solver: {name} (Workgroup)")), 1);
    }
}
