//! Opening and saving a dataset, in whichever format.

use std::path::Path;

use anyhow::{Context, Result, bail};
use ndarray::{ArrayViewD, Axis};

use super::{AXIS_NAMES, Arrays, Dataset, Layout, mat, netcdf, numpy, write_atomically};
use crate::progress::Progress;

pub(super) fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

const MAT_MAGIC: &[u8] = b"MATLAB";

/// The arrays of an `.npz` or MAT v5 file, or that of an `.npy` file under the name `u`.
pub(super) fn read_arrays(bytes: Vec<u8>) -> Result<Arrays> {
    match bytes.as_slice() {
        [] => bail!("it is empty"),
        [b'P', b'K', ..] => numpy::read_npz(&bytes),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
            let array = numpy::read_npy(&bytes)?.context("it does not hold numbers")?;
            Ok(Arrays::from([("u".to_owned(), array)]))
        }
        bytes if bytes.starts_with(MAT_MAGIC) => mat::read_mat(bytes),
        _ => bail!(
            "it is not an .npz, .npy or MAT v5 file, or a dataset in netCDF; save it with numpy.savez"
        ),
    }
}

impl Dataset {
    /// Reads an `.npz`, `.npy`, MAT v5 or netCDF file whose names and lengths settle its layout.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_as(path.as_ref(), &Layout::default(), &())
    }

    /// Reads a file as `layout` says, noting whatever it had to assume.
    pub fn open_as(path: &Path, layout: &Layout, progress: &dyn Progress) -> Result<Self> {
        let read = || -> Result<Self> {
            let bytes = std::fs::read(path)?;
            if let [b'C', b'D', b'F', ..] | [0x89, b'H', b'D', b'F', ..] = bytes[..] {
                return netcdf::read(bytes, layout, progress);
            }
            let is_matlab = bytes.starts_with(MAT_MAGIC);
            layout.arrange(read_arrays(bytes)?, is_matlab, progress)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Fails unless a dataset of `fields` can be saved under the name `path`.
    pub fn check_name(path: &Path, fields: usize) -> Result<()> {
        let name = path.display();
        match ending(path).as_str() {
            "npy" if fields > 1 => bail!("{name} can hold only one field; use .npz"),
            "mat" | "csv" | "h5" => bail!("cannot write {name}; use .npz, .npy or .nc"),
            _ => Ok(()),
        }
    }

    /// Each field's values, spread and draws, with their name in a file and the field's own.
    pub(super) fn named_arrays(&self) -> Vec<(String, &str, ArrayViewD<'_, f64>)> {
        let parts = [
            ("", Some(&self.values)),
            ("_std", self.spread.as_ref()),
            ("_draws", self.draws.as_ref()),
        ];
        let mut arrays = Vec::new();
        for (suffix, array) in parts {
            let fields = array.into_iter().flat_map(|all| all.axis_iter(Axis(all.ndim() - 1)));
            let named = self.fields.iter().zip(fields);
            arrays.extend(named.map(|(name, values)| (format!("{name}{suffix}"), &**name, values)));
        }
        arrays
    }

    /// Writes netCDF under a name that ends in `.nc`, the only field's values under one that ends in
    /// `.npy`, and otherwise an `.npz` file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Self::check_name(path, self.fields.len())?;
        write_atomically(path, |file| match ending(path).as_str() {
            "npy" => numpy::write_npy(file, &self.field(0)),
            "nc" => netcdf::write(file, self),
            _ => {
                let axes = [("t", &self.grid.times)]
                    .into_iter()
                    .chain(AXIS_NAMES.into_iter().zip(&self.grid.space));
                let axes = axes
                    .map(|(name, values)| (name.to_owned(), ndarray::aview1(values).into_dyn()));
                let fields =
                    self.named_arrays().into_iter().map(|(name, _, values)| (name, values));
                numpy::write_npz(file, &Vec::from_iter(axes.chain(fields)))
            }
        })
    }
}
