//! `fieldwright bench`: what it checks and says, and never how fast anything is.

use fieldwright::bench::{BenchOptions, bench_with};

use crate::common::{Folder, gpu};

const MATMUL: &str = include_str!("../examples/matmul.wgsl");
const SCALE: &str = "
override factor: f32;
@group(1) @binding(4) var<storage, read_write> x: array<vec4<f32>>;
@compute @workgroup_size(64)
fn scale(@builtin(global_invocation_id) id: vec3<u32>) {
    x[id.x] *= factor;
}";

fn with_shader(source: &str) -> Folder {
    let folder = Folder::new();
    std::fs::write(folder.path("own.wgsl"), source).unwrap();
    folder
}

#[test]
fn a_shader_is_checked_against_a_case_and_timed_beside_it() {
    // As an editor on Windows saves it.
    let folder = with_shader(&format!("\u{feff}{}", MATMUL.replace('\n', "\r\n")));
    let report = folder.run("bench own.wgsl matmul-40x24x36 --seconds 0.01");
    assert_eq!(report["cases"][0]["name"], "own.wgsl");
    assert_eq!(report["cases"][1]["name"], "matmul-40x24x36");
    assert!(report["cases"][0]["gflops"].as_f64().unwrap() > 0.0);
    folder.refuses(
        "bench own.wgsl matmul-40x24x36 --workgroups 2,3",
        1,
        "its result in c is wrong",
    );
    folder.refuses("bench own.wgsl train-step-small", 1, "is not one operation");
    with_shader(&MATMUL.replace("i = 0u", "i = 1u")).refuses("bench own.wgsl", 1, "is wrong");
}

#[test]
fn a_shader_runs_with_its_bounds_checked_on_buffers_of_any_length() {
    let folder = with_shader(SCALE);
    for options in ["", " --buffer x=10x7 --workgroups 60000"] {
        let report = folder.run(&format!("bench own.wgsl --set factor=-1 --seconds 0.01{options}"));
        assert!(report["cases"][0]["gbps"].as_f64().unwrap() > 0.0);
    }
    folder.refuses("bench own.wgsl --set factor=1", 1, "it changed no buffer");
    folder.refuses("bench own.wgsl", 1, "factor");
    folder.refuses("bench own.wgsl --set gain=2", 1, "nothing called gain");
    folder.refuses("bench own.wgsl --buffer y=2", 1, "and not y");
    folder.refuses("bench own.wgsl --buffer x=99999999999", 1, "the limit is");
    folder.refuses("bench own.wgsl --buffer x", 2, "NAME=LENGTH");
    with_shader(&format!("// bench: --unsafe{SCALE}")).refuses("bench own.wgsl", 1, "--unsafe");
}

#[test]
fn a_compile_error_shows_its_line() {
    with_shader(&SCALE.replace("*= factor", "*= factors")).refuses(
        "bench own.wgsl",
        1,
        "own.wgsl:6:16",
    );
    with_shader(&SCALE.replace("read_write", "read")).refuses(
        "bench own.wgsl",
        1,
        "x[id.x] *= factor",
    );
    Folder::new().refuses("bench missing.wgsl", 1, "missing.wgsl");
}

#[test]
fn a_mixed_case_says_if_it_ran_in_f32() {
    let gpu = gpu();
    let filters = ["matmul-8x32x32/mixed", "matmul-64x32x32/mixed"].map(String::from).to_vec();
    let run = bench_with(&gpu, &BenchOptions { filters, seconds: 0.01, variants: false }, &());
    assert_eq!(run.is_ok(), gpu.summary().matrix_units.is_some());
    for run in run.iter() {
        assert!(run.cases[0].fell_back_to_f32 && !run.cases[1].fell_back_to_f32);
    }
}
