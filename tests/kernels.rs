//! Every kernel against the host, and its translation for the back ends that cannot run here.

use std::collections::HashSet;

use fieldwright::gpu::{Shader, Target, adapters, translate};
use fieldwright::selftest::selftest;

/// Runs the checks of one variant, which must between them use each kernel that `is_its_own`.
fn check(variant: &str, is_its_own: impl Fn(&str) -> bool) {
    let report = selftest(&Default::default(), &format!("({variant})"), &()).unwrap();
    assert!(report.failed.is_empty(), "{:#?}", report.failed);

    for file in Shader::kernel_files().iter().filter(|file| is_its_own(file)) {
        let ran = report.shaders.iter().any(|shader| shader.file == file.replace('\\', "/"));
        assert!(ran, "{file}");
    }
    for shader in HashSet::<Shader>::from_iter(report.shaders) {
        let defines = &shader.defines;
        let targets: &[Target] = match defines["units"]["tile"].as_u64() {
            _ if defines["dtype"] == "f64" => &[Target::SpirV],
            Some(16) => &[Target::SpirV],
            _ if is_mixed(shader.file) => &[Target::SpirV, Target::Msl],
            _ => &[Target::SpirV, Target::Msl, Target::Hlsl],
        };
        for &target in targets {
            let code =
                translate(&shader, target).unwrap_or_else(|error| panic!("{target:?}: {error:#}"));
            assert!(!code.is_empty());
        }
    }
}

fn is_mixed(file: &str) -> bool {
    file.ends_with("cooperative.wgsl") || file == "halves.wgsl"
}

/// The ceiling is part of `bench`, and computes nothing.
fn is_plain(file: &str) -> bool {
    !is_mixed(file) && file != "ceiling.wgsl"
}

#[test]
fn the_variants_for_cpu_adapters_match_the_host_and_translate() {
    check("Registers", |file| is_plain(file) && !file.ends_with("workgroup.wgsl"));
}

#[test]
fn the_variants_for_gpus_match_the_host_and_translate() {
    check("Workgroup", is_plain);
}

#[test]
fn the_variants_for_matrix_units_match_the_host_and_translate() {
    let has_units = adapters().unwrap()[0].matrix_units.is_some();
    check("Mixed", |file| has_units && is_mixed(file));
}
