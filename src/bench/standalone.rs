//! Times a shader of the caller's own, alone or as a rival to one of our cases.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::names::{self, Direction};
use super::{Benchmarks, Ceilings, Workload};
use crate::gpu::{Binding, Buffer, Gpu, Standalone};
use crate::selftest::compare::{download, ensure_close};
use crate::tensor::Tensor;

/// The elements of an array whose length nothing gives.
const USUAL_LENGTH: usize = 1 << 20;

/// How to run a shader. Where a name is given twice, the later counts.
#[derive(Clone, Debug, Default)]
pub struct ShaderSetup {
    /// The forward case whose inputs it is given, and whose result it must compute.
    pub case: Option<String>,
    /// The elements of arrays, by the names of their buffers.
    pub lengths: Vec<(String, usize)>,
    /// Values for overrides and for the members of uniforms.
    pub values: Vec<(String, Vec<f64>)>,
    /// The size of the dispatch. Otherwise each element of the result has an invocation.
    pub workgroups: Option<[usize; 3]>,
    /// The floating-point operations of a dispatch, if no case says.
    pub operations: Option<usize>,
}

/// What [`bench_shader`] returns.
#[derive(Clone, Debug)]
pub struct ShaderTimes {
    /// The shader's time, and after it that of the case.
    pub run: Benchmarks,
    /// The setup as it ran, with what was left open filled in.
    pub setup: ShaderSetup,
}

/// Floats between 0.5 and 1.5, or zeros where they could be indices.
fn filled(gpu: &Gpu, binding: &Binding, length: usize) -> Result<Buffer> {
    let bytes =
        length.saturating_mul(binding.stride.unwrap_or(0)).saturating_add(binding.fixed_bytes);
    let most = gpu.max_binding();
    ensure!(bytes <= most, "{} would take {bytes} bytes, and the limit is {most}", binding.name);
    let mut contents = vec![0; bytes.next_multiple_of(4)];
    let mut random = ChaCha8Rng::seed_from_u64(crc32fast::hash(binding.name.as_bytes()).into());
    if let Some(width) = binding.float_bytes {
        let start = if binding.stride.is_some() { binding.fixed_bytes } else { 0 };
        for place in contents[start..].chunks_exact_mut(width) {
            let value: f64 = random.random_range(0.5..1.5);
            match width {
                2 => place.copy_from_slice(&half::f16::from_f64(value).to_ne_bytes()),
                4 => place.copy_from_slice(&(value as f32).to_ne_bytes()),
                _ => place.copy_from_slice(&value.to_ne_bytes()),
            }
        }
    }
    Ok(gpu.upload(&contents))
}

/// The places among `arrays` of a case's `inputs`, and then of its result.
fn roles(arrays: &[&Binding], inputs: usize) -> Result<Vec<usize>> {
    let mut places = arrays.iter().positions(|array| !array.is_written).collect_vec();
    places.extend(arrays.iter().positions(|array| array.is_written));
    places.truncate(inputs + 1);
    ensure!(
        places.get(inputs).is_some_and(|&place| arrays[place].is_written),
        "the case has {inputs} inputs and a result, and the shader has the arrays {}",
        arrays.iter().map(|array| &array.name).join(", ")
    );
    Ok(places)
}

/// Times `shader` for at least `seconds`, under `name`. It fails if the shader changes no buffer, or
/// if it has a case and computes something else.
pub fn bench_shader(
    gpu: &Gpu,
    name: &str,
    shader: &Standalone,
    setup: &ShaderSetup,
    seconds: f64,
) -> Result<ShaderTimes> {
    let arrays = shader.bindings.iter().filter(|binding| binding.is_data()).collect_vec();
    let mut setup = setup.clone();
    for (name, _) in &setup.lengths {
        let open = arrays.iter().filter(|array| array.stride.is_some()).map(|array| &array.name);
        let open = open.collect_vec();
        ensure!(open.contains(&name), "its arrays of open length are {open:?}, and not {name}");
    }
    let mut result = arrays.iter().position(|array| array.is_written).unwrap_or(0);
    let (mut given, mut rival) = (vec![None; arrays.len()], None);
    if let Some(case) = &setup.case {
        let (operation, sizes) = names::forward_operation(case)?;
        let mut tensors = operation.inputs(gpu)?;
        let (expected, places) = (operation.of(&tensors), roles(&arrays, tensors.len())?);
        result = places[tensors.len()];
        tensors.push(expected.full_as(expected.shape(), 0.0));
        places.into_iter().zip(tensors).for_each(|(place, tensor)| given[place] = Some(tensor));
        let size_of = |own: &str| sizes.iter().find(|(name, _)| own.eq_ignore_ascii_case(name));
        let known =
            shader.settable().filter_map(|own| Some((own.into(), vec![size_of(own)?.1 as f64])));
        setup.values.splice(0..0, known);
        rival = Some((operation.prepare(gpu, Direction::Forward)?, expected));
    }
    setup.values = setup.values.into_iter().rev().unique_by(|(name, _)| name.clone()).collect();
    setup.values.reverse();

    let length_of = |array: &Binding| setup.lengths.iter().rfind(|(name, _)| *name == array.name);
    let buffer_for = |(array, given): (&&Binding, &Option<Tensor>)| match given {
        Some(tensor) => Ok(tensor.as_ref().clone()),
        None => filled(gpu, array, length_of(array).map_or(USUAL_LENGTH, |own| own.1)),
    };
    let buffers: Vec<Buffer> = arrays.iter().zip(&given).map(buffer_for).try_collect()?;
    let length = |place: usize| {
        Some(
            buffers[place].bytes().saturating_sub(arrays[place].fixed_bytes)
                / arrays[place].stride?,
        )
    };
    let named = |place: usize| Some((arrays[place].name.clone(), length(place)?));
    setup.lengths = (0..arrays.len()).filter_map(named).collect();
    let usual_workgroups = || match shader.workgroup_size? {
        [size, 1, 1] => Some([length(result)?.div_ceil(size), 1, 1]),
        _ => None,
    };
    let workgroups = setup.workgroups.or_else(usual_workgroups);
    let workgroups =
        workgroups.context("say how many workgroups to run, with --workgroups X,Y,Z")?;
    setup.workgroups = Some(workgroups);
    let dispatch = shader.bound(gpu, &buffers, &setup.values, workgroups)?;

    let written = arrays.iter().zip(&buffers).filter(|(array, _)| array.is_written).collect_vec();
    let contents = || written.iter().map(|own| gpu.read::<u8>(own.1)).collect::<Result<Vec<_>>>();
    let before = contents()?;
    dispatch();
    let mut unset =
        shader.settable().filter(|&own| setup.values.iter().all(|(name, _)| name != own));
    let unset = unset.join(", ");
    let hint = if unset.is_empty() { unset } else { format!("; --set gave no value to {unset}") };
    // Integers start at zero, from which a sound shader may well make zeros.
    let has_floats = arrays.iter().all(|array| array.float_bytes.is_some());
    ensure!(!has_floats || contents()? != before, "it changed no buffer{hint}");
    if let (Some((_, expected)), Some(found)) = (&rival, &given[result]) {
        ensure_close(&download(found)?, &download(expected)?, super::operations::tolerance(gpu))
            .with_context(|| format!("its result in {} is wrong{hint}", arrays[result].name))?;
    }

    let ours = rival.map(|(workload, _)| workload);
    let theirs = Workload {
        error: None,
        operations: ours.as_ref().and_then(|case| case.operations).or(setup.operations),
        bytes: ours.as_ref().map_or(Some(buffers.iter().map(Buffer::bytes).sum()), |own| own.bytes),
        call: Box::new(move |time| {
            time(&mut || {
                dispatch();
                Ok(())
            })
        }),
    };
    let ceilings = Ceilings::of(gpu, gpu.matrix_units().map(|_| gpu))?;
    let workloads = std::iter::once((name, theirs)).chain(setup.case.as_deref().zip(ours));
    let cases = workloads.map(|(name, workload)| workload.time(gpu, name, seconds, &ceilings));
    let run =
        Benchmarks { adapter: gpu.summary().to_string(), ceilings, cases: cases.try_collect()? };
    Ok(ShaderTimes { run, setup })
}
