//! One reader and one writer for each format. They know arrays and names, but not what those mean.

mod conventions;
mod hdf5;
mod mat;
mod names;
mod netcdf;
mod numpy;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;

use super::array::Array;
use super::bytes::Bytes;
use super::write_atomically;
use names::Names;

/// Deflate, the usual compression, cannot do better than 1032 to 1.
const MOST_EXPANSION: usize = 1100;
/// An array of this many bytes is allowed in any file, since unwritten chunks take no room.
const ALWAYS_ALLOWED: usize = 64 << 20;
const MOST_AXES: usize = 32;
const MOST_NESTING: usize = 16;

pub(super) const PICKLED: &str = "it is a pickle or a PyTorch file, which only Python can load \
    safely. Export its arrays there with numpy.savez('data.npz', t=t, x=x, u=u), after .numpy() on \
    each tensor. Models must come from `fieldwright train`";

/// A named array of a file.
#[derive(Clone)]
pub(super) struct Variable<'a> {
    pub real: Array<'a>,
    pub imaginary: Option<Array<'a>>,
    /// The name of each axis, if the file gives them.
    pub dimensions: Vec<String>,
    pub attributes: BTreeMap<String, String>,
    /// Whether it is a field only when the user picks it.
    pub is_auxiliary: bool,
    /// What is written in place of `real`, for the names of samples.
    pub names: Option<Names>,
}

impl<'a> From<Array<'a>> for Variable<'a> {
    fn from(real: Array<'a>) -> Self {
        let (imaginary, dimensions, attributes, is_auxiliary) = Default::default();
        Self { real, imaginary, dimensions, attributes, is_auxiliary, names: None }
    }
}

impl<'a> Variable<'a> {
    pub fn map(self, change: impl Fn(Array<'a>) -> Array<'a>) -> Self {
        Self { real: change(self.real), imaginary: self.imaginary.map(change), ..self }
    }
}

pub(super) type Variables<'a> = IndexMap<String, Variable<'a>>;

/// What a file holds. The name of an array in a group is its path, as in `grid/x`.
#[derive(Clone, Default)]
pub(super) struct Contents {
    pub format: &'static str,
    pub variables: Variables<'static>,
    /// The names of what cannot be a field or a coordinate, such as text.
    pub skipped: Vec<String>,
    /// The texts in those of them that may name the samples.
    pub texts: BTreeMap<String, Vec<String>>,
    /// MATLAB's users have no usual order of axes.
    pub is_matlab: bool,
}

/// The last part of a path.
pub(super) fn short_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

impl Contents {
    pub fn read(bytes: Bytes) -> Result<Self> {
        check_not_pickled(&bytes)?;
        match &bytes[..] {
            [] => bail!("it is empty"),
            [b'P', b'K', ..] => numpy::read_npz(bytes),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => numpy::read_npy(bytes),
            [b'C', b'D', b'F', ..] => netcdf::read(bytes),
            [0x1f, 0x8b, ..] => bail!("it is compressed with gzip; unpack it first"),
            _ if hdf5::is_in(&bytes) => hdf5::read(bytes),
            _ if mat::is_in(&bytes) => mat::read(bytes),
            _ => bail!(
                "it is not a NumPy, MAT, HDF5 or netCDF file, or it is cut short; save it with \
                 numpy.savez, or as a table named .csv"
            ),
        }
    }

    fn add(&mut self, name: String, variable: Option<Variable<'static>>) {
        match variable.filter(|variable| variable.real.shape().len() <= MOST_AXES) {
            Some(variable) => drop(self.variables.insert(name, variable)),
            None => self.skipped.push(name),
        }
    }

    /// The full name of the array that the user calls `name`.
    pub fn find(&self, name: &str) -> Result<&str> {
        let (name, names) = (name.trim_start_matches('/'), self.variables.keys());
        let exact = self.variables.get_key_value(name).map(|(name, _)| name);
        let short = || names.clone().filter(|own| short_name(own) == name).exactly_one().ok();
        let found = exact.or_else(short).map(String::as_str);
        found.with_context(|| format!("it has no array '{name}', only {}", self.names()))
    }

    pub fn get(&self, name: &str) -> Result<&Variable<'static>> {
        Ok(&self.variables[self.find(name)?])
    }

    /// The arrays' names, for a message.
    pub fn names(&self) -> String {
        let skipped = self.skipped.iter().map(|name| format!("{name} (not plain numbers)"));
        let names = self.variables.keys().cloned().chain(skipped).take(40).join(", ");
        if names.is_empty() { "nothing".to_owned() } else { names }
    }
}

pub(super) fn check_not_pickled(bytes: &Bytes) -> Result<()> {
    let is_torch = || {
        let archive = zip::ZipArchive::new(std::io::Cursor::new(bytes));
        archive.is_ok_and(|archive| archive.file_names().flatten().any(|n| n.ends_with("data.pkl")))
    };
    let is_pickled = match bytes[..] {
        // A model's file begins with the length of its header, and then a brace.
        [0x80, 2..=5, _, _, _, _, _, _, ninth, ..] => ninth != b'{',
        [b'P', b'K', ..] => is_torch(),
        _ => false,
    };
    ensure!(!is_pickled, PICKLED);
    Ok(())
}

/// Fails if `stored` bytes cannot hold an array of this `shape`, however it is compressed.
fn check_expansion(shape: &[usize], element: usize, stored: usize) -> Result<()> {
    let declared = shape.iter().fold(element, |size, &extent| size.saturating_mul(extent.max(1)));
    ensure!(
        declared <= stored.saturating_mul(MOST_EXPANSION).max(ALWAYS_ALLOWED),
        "its declared shape {shape:?} is far beyond the {stored} bytes that hold it; save it again"
    );
    Ok(())
}

pub(super) fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether the format that `path` names keeps the names of axes.
pub(super) fn is_netcdf(path: &Path) -> bool {
    ["nc", "nc4", "cdf"].contains(&&*ending(path))
}

/// Writes real arrays in the format that `path` ends in, or else as `.npz`. An `.npy` gets the last.
pub(super) fn write(path: &Path, variables: &Variables<'_>) -> Result<()> {
    write_atomically(path, |file| match &*ending(path) {
        "npy" => numpy::write_npy(file, &variables[variables.len() - 1].real),
        "mat" => mat::write(file, variables),
        "h5" | "hdf5" | "nc4" => netcdf::write(file, variables, true),
        _ if is_netcdf(path) => netcdf::write(file, variables, false),
        _ => numpy::write_npz(file, variables),
    })
}

/// The bytes in which to write each value of a field: 4 where that loses nothing, and otherwise 8.
fn lossless_width(array: &Array<'_>) -> Result<usize> {
    let fits = |value: &f64| value.is_nan() || f64::from(*value as f32) == *value;
    let all_fit = array.blocks().process_results(|mut all| all.all(|own| own.iter().all(fits)))?;
    Ok(if all_fit && array.shape().len() > 1 { 4 } else { 8 })
}

/// Writes the values in row-major order, as little-endian floats of `width` bytes.
fn write_floats(writer: &mut impl std::io::Write, array: &Array<'_>, width: usize) -> Result<()> {
    for block in array.blocks() {
        let block = block?.into_iter();
        let bytes = match width {
            4 => block.map(|value| (value as f32).to_le_bytes()).collect_vec().into_flattened(),
            _ => block.map(f64::to_le_bytes).collect_vec().into_flattened(),
        };
        writer.write_all(&bytes)?;
    }
    Ok(())
}
