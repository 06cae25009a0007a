//! Every tile of the GEMM must give the same bits, since the choice among them depends on timing.

use anyhow::ensure;

use crate::gpu::Gpu;
use crate::ops::{Epilogue, Random, Window, gemm_variants};
use crate::selftest::Case;
use crate::tensor::Tape;

pub fn cases(gpu: &Gpu) -> Vec<Case> {
    let same_bits = |variant: &'static str| {
        let case = Case::new(format!("same bits from {variant}"), move |gpu| {
            // A GPU needs many workgroups at once to show a race.
            let samples = if gpu.summary().is_cpu { 1 } else { 64 };
            let random = Random::new(gpu, 0, 0, 0);
            let image = random.normal("image", &[samples, 19, 17, 24]);
            let kernel = random.normal("kernel", &[3, 3, 24, 136]);
            let results = || {
                let tape = Tape::new();
                let kernel = tape.watch(&kernel);
                let out = image.conv(&kernel, &Window::same(&[3, 3]), Epilogue::default());
                anyhow::Ok([out.read()?, tape.gradient(&out.square(), &kernel).read()?])
            };
            ensure!(gpu.with_variant(variant, results)? == results()?, "the usual tile differs");
            let is_named = |shader: &crate::gpu::Shader| shader.defines["variant"] == variant;
            ensure!(gpu.compiled().iter().any(is_named), "the variant did not run");
            Ok(())
        });
        case.large()
    };
    gemm_variants(gpu).into_iter().map(same_bits).collect()
}
