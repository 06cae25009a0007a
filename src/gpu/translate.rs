//! Translates shaders for back ends that this machine cannot run.

use anyhow::Result;
use naga::back::{hlsl, msl, spv};
use naga::valid::Capabilities;

use super::Shader;

/// A shading language that wgpu hands to a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Vulkan's, the only one with f64.
    SpirV,
    /// Metal's.
    Msl,
    /// DX12's, which has no matrix units.
    Hlsl,
}

/// Validates `shader` against what `target` can do, and returns the translation.
pub fn translate(shader: &Shader, target: Target) -> Result<Vec<u8>> {
    let matrices =
        Capabilities::COOPERATIVE_MATRIX | Capabilities::SHADER_FLOAT16 | Capabilities::SUBGROUP;
    let capabilities = match target {
        Target::SpirV => Capabilities::FLOAT64 | matrices,
        Target::Msl => matrices,
        Target::Hlsl => Capabilities::empty(),
    };
    let (module, info) = shader.parse(&shader.source(), capabilities)?;
    Ok(match target {
        Target::SpirV => {
            let options = spv::Options { lang_version: (1, 3), ..Default::default() };
            let words = spv::write_vec(&module, &info, &options, None)?;
            bytemuck::cast_slice(&words).to_vec()
        }
        Target::Msl => {
            let options = msl::Options { lang_version: (2, 3), ..Default::default() };
            msl::write_string(&module, &info, &options, &Default::default())?.0.into_bytes()
        }
        Target::Hlsl => {
            let mut text = String::new();
            hlsl::Writer::new(&mut text, &Default::default(), &Default::default())
                .write(&module, &info, None)?;
            text.into_bytes()
        }
    })
}
