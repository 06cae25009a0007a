//! Every kernel against the host, and its translation for the back ends that cannot run here.

use std::collections::HashSet;

use fieldwright::gpu::{Options, Shader, Target, Tiling, translate};
use fieldwright::selftest::selftest;

fn check(tiling: Tiling, unused_kernel: &str) {
    let report =
        selftest(&Options { tiling: Some(tiling), ..Default::default() }, "", &()).unwrap();
    assert!(report.failed.is_empty(), "{:#?}", report.failed);

    for file in Shader::kernel_files() {
        let ran = report.shaders.iter().any(|shader| shader.file == file.replace('\\', "/"));
        assert_eq!(ran, !file.ends_with(unused_kernel), "{file}");
    }
    for shader in HashSet::<Shader>::from_iter(report.shaders) {
        let targets: &[Target] = match shader.defines["dtype"] == "f64" {
            true => &[Target::SpirV],
            false => &[Target::SpirV, Target::Msl, Target::Hlsl],
        };
        for &target in targets {
            let code =
                translate(&shader, target).unwrap_or_else(|error| panic!("{target:?}: {error:#}"));
            assert!(!code.is_empty());
        }
    }
}

#[test]
fn the_variants_for_cpu_adapters_match_the_host_and_translate() {
    check(Tiling::Registers, "workgroup.wgsl");
}

#[test]
fn the_variants_for_gpus_match_the_host_and_translate() {
    check(Tiling::Workgroup, "registers.wgsl");
}
