//! NumPy's `.npy` and `.npz`.

use std::io::{Cursor, Read, Seek, Write};

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayD, ArrayViewD, IxDyn, ShapeBuilder};
use npyz::num_complex::{Complex32, Complex64};
use npyz::{DType, NpyFile, Order, TypeChar, WriterBuilder, half::f16};

use super::{Array, Arrays};

/// Reads one array. Text and records, which cannot be fields or coordinates, give `None`.
pub(super) fn read_npy(bytes: &[u8]) -> Result<Option<Array>> {
    let file = NpyFile::new(bytes).context("it is not a NumPy array")?;
    let DType::Plain(element) = file.dtype() else { return Ok(None) };
    let shape: Vec<usize> = file.shape().iter().map(|&extent| extent as usize).collect();
    let layout = IxDyn(&shape).set_f(file.order() == Order::Fortran);
    let array = |values: Vec<f64>| ArrayD::from_shape_vec(layout.clone(), values);

    macro_rules! widened {
        ($type:ty, $widen:expr) => {{
            let needed = shape.iter().try_fold(size_of::<$type>(), |n, &m| n.checked_mul(m));
            let complete = needed.is_some_and(|needed| needed <= bytes.len());
            ensure!(complete, "it is cut short of its shape {shape:?}; save it again");
            let values = file.into_vec::<$type>().context("it is cut short; save it again")?;
            values.into_iter().map($widen).collect()
        }};
        ($type:ty) => {
            (widened!($type, |value| value as f64), Vec::new())
        };
    }
    let (real, imaginary): (Vec<f64>, Vec<f64>) = match (element.type_char(), element.size_field())
    {
        (TypeChar::Float, 2) => (widened!(f16, f64::from), Vec::new()),
        (TypeChar::Float, 4) => widened!(f32),
        (TypeChar::Float, 8) => widened!(f64),
        (TypeChar::Int, 1) => widened!(i8),
        (TypeChar::Int, 2) => widened!(i16),
        (TypeChar::Int, 4) => widened!(i32),
        (TypeChar::Int, 8) => widened!(i64),
        (TypeChar::Uint, 1) => widened!(u8),
        (TypeChar::Uint, 2) => widened!(u16),
        (TypeChar::Uint, 4) => widened!(u32),
        (TypeChar::Uint, 8) => widened!(u64),
        (TypeChar::Bool, _) => (widened!(bool, f64::from), Vec::new()),
        (TypeChar::Complex, 8) => widened!(Complex32, |z| (f64::from(z.re), f64::from(z.im))),
        (TypeChar::Complex, 16) => widened!(Complex64, |z| (z.re, z.im)),
        _ => return Ok(None),
    };
    let imaginary = (!imaginary.is_empty()).then(|| array(imaginary)).transpose()?;
    Ok(Some(Array { real: array(real)?, imaginary }))
}

pub(super) fn read_npz(bytes: &[u8]) -> Result<Arrays> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))
        .context("it is not a whole .npz file; save it again")?;
    let mut arrays = Arrays::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let Some(name) = entry.name()?.strip_suffix(".npy").map(str::to_owned) else { continue };
        let mut contents = Vec::new();
        entry.read_to_end(&mut contents).with_context(|| format!("array '{name}' is damaged"))?;
        if let Some(array) = read_npy(&contents).with_context(|| format!("array '{name}'"))? {
            arrays.insert(name, array);
        }
    }
    Ok(arrays)
}

/// Writes f32 where that loses nothing, and f64 otherwise.
pub(super) fn write_npy(writer: impl Write, array: &ArrayViewD<'_, f64>) -> Result<()> {
    fn write<T: npyz::AutoSerialize>(
        writer: impl Write,
        shape: &[usize],
        values: impl Iterator<Item = T>,
    ) -> Result<()> {
        let shape: Vec<u64> = shape.iter().map(|&extent| extent as u64).collect();
        let options = npyz::WriteOptions::new().default_dtype().shape(&shape);
        let mut file = options.writer(std::io::BufWriter::new(writer)).begin_nd()?;
        file.extend(values)?;
        Ok(file.finish()?)
    }
    if array.ndim() > 1 && array.iter().all(|&v| v.is_nan() || f64::from(v as f32) == v) {
        write(writer, array.shape(), array.iter().map(|&value| value as f32))
    } else {
        write(writer, array.shape(), array.iter().copied())
    }
}

pub(super) fn write_npz(
    writer: impl Write + Seek,
    arrays: &[(String, ArrayViewD<'_, f64>)],
) -> Result<()> {
    let mut archive = zip::ZipWriter::new(writer);
    for (name, array) in arrays {
        let options = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored)
            .large_file(array.len() >= 1 << 28);
        archive.start_file(format!("{name}.npy"), options)?;
        write_npy(&mut archive, array)?;
    }
    archive.finish()?;
    Ok(())
}
