//! The six public operator benchmarks, from their published files to pairs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ndarray::{Array, Axis, Dimension, Ix2, Ix3, Ix4, Ix5, s, stack};
use serde::{Deserialize, Serialize};

use super::{DataFile, Pairs};
use crate::progress::Progress;

/// A public benchmark of solution operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Benchmark {
    /// Pressure in a porous medium, on 85 x 85 points.
    Darcy,
    /// Navier-Stokes at viscosity 1e-5: ten frames of vorticity from the ten before.
    Vorticity,
    /// The Mach number around an airfoil, on a mesh.
    Airfoil,
    /// The velocity in a bent pipe, on a mesh.
    Pipe,
    /// Forging under a die: twenty frames of four fields, on a mesh.
    Plasticity,
    /// The stress around a void, on a cloud of points.
    Elasticity,
}

/// Some of a file's arrays, each of which must have the axes of `D`.
fn read<D: Dimension>(path: &Path, names: &[&str]) -> Result<Vec<Array<f64, D>>> {
    let file = DataFile::open(path)?;
    let array = |name: &&str| {
        let array = file.contents.get(name)?.real.load()?;
        let shape = array.shape().to_vec();
        let array = array.into_dimensionality().ok().filter(|array| !array.is_empty());
        array.with_context(|| format!("its shape {shape:?} is not that of the published file"))
    };
    file.explained(names.iter().map(array).collect())
}

fn read_npy<D: Dimension>(path: &Path) -> Result<Array<f64, D>> {
    Ok(read(path, &["u"])?.remove(0))
}

fn darcy(path: &Path) -> Result<Pairs> {
    let arrays = read::<Ix3>(path, &["coeff", "sol"])?;
    let thinned = |i: usize| arrays[i].slice(s![.., ..;5, ..;5, ndarray::NewAxis]).to_owned();
    Ok(Pairs::new(thinned(0).into_dyn(), thinned(1).into_dyn()))
}

fn vorticity(path: &Path) -> Result<Pairs> {
    let frames = read::<Ix4>(path, &["u"])?.remove(0);
    ensure!(frames.dim().3 >= 20, "{} has fewer than 20 frames", path.display());
    let ten = |first: usize| frames.slice(s![.., .., .., first..first + 10]).to_owned().into_dyn();
    Ok(Pairs::new(ten(0), ten(10)))
}

fn on_mesh(paths: &[PathBuf], channel: usize) -> Result<Pairs> {
    let (x, y) = (read_npy::<Ix3>(&paths[0])?, read_npy::<Ix3>(&paths[1])?);
    let fields = read_npy::<Ix4>(&paths[2])?;
    ensure!(channel < fields.dim().1, "{} lacks channel {channel}", paths[2].display());
    let input = stack(Axis(3), &[x.view(), y.view()]).context("X and Y differ in shape")?;
    let output = fields.index_axis(Axis(1), channel).insert_axis(Axis(3));
    Ok(Pairs::new(input.into_dyn(), output.to_owned().into_dyn()))
}

fn plasticity(path: &Path) -> Result<Pairs> {
    let mut arrays = read::<ndarray::IxDyn>(path, &["input", "output"])?;
    let layout = || format!("{} is not laid out as the published file", path.display());
    let output = arrays.remove(1).into_dimensionality::<Ix5>().with_context(layout)?;
    let die = arrays.remove(0).into_dimensionality::<Ix2>().with_context(layout)?;
    let (samples, across, up, frames, fields) = output.dim();
    let input = Array::from_shape_fn((die.nrows(), die.ncols(), up, 1), |(n, i, ..)| die[[n, i]]);
    let output = output.to_shape((samples, across, up, frames * fields))?.into_owned();
    Ok(Pairs::new(input.into_dyn(), output.into_dyn()))
}

fn elasticity(paths: &[PathBuf]) -> Result<Pairs> {
    let points = read_npy::<Ix3>(&paths[0])?.permuted_axes([2, 0, 1]);
    let stress = read_npy::<Ix2>(&paths[1])?.reversed_axes().insert_axis(Axis(2));
    let points = points.into_dyn();
    Ok(Pairs { points: Some(points.clone()), ..Pairs::new(points, stress.into_dyn()) })
}

impl Benchmark {
    /// The names of its published files.
    pub fn files(self) -> &'static [&'static str] {
        match self {
            Self::Darcy => {
                &["piececonst_r421_N1024_smooth1.mat", "piececonst_r421_N1024_smooth2.mat"]
            }
            Self::Vorticity => &["NavierStokes_V1e-5_N1200_T20.mat"],
            Self::Airfoil => &["NACA_Cylinder_X.npy", "NACA_Cylinder_Y.npy", "NACA_Cylinder_Q.npy"],
            Self::Pipe => &["Pipe_X.npy", "Pipe_Y.npy", "Pipe_Q.npy"],
            Self::Plasticity => &["plas_N987_T20.mat"],
            Self::Elasticity => &["Random_UnitCell_XY_10.npy", "Random_UnitCell_sigma_10.npy"],
        }
    }

    /// The benchmark that has a published file of this name.
    pub fn of_file(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        <Self as clap::ValueEnum>::value_variants()
            .iter()
            .copied()
            .find(|b| b.files().contains(&name))
    }

    /// The standard training and test sets, from its published files in any order. Files with too
    /// few samples are split in the same proportion.
    pub fn pack(self, files: &[PathBuf], progress: &dyn Progress) -> Result<[Pairs; 2]> {
        let find = |name: &&str| {
            let path = files.iter().find(|path| path.ends_with(name)).cloned();
            path.with_context(|| format!("the {self:?} benchmark also needs {name}"))
        };
        let paths: Vec<PathBuf> = self.files().iter().map(find).collect::<Result<_>>()?;
        let all = match self {
            Self::Darcy => {
                return Ok([first(darcy(&paths[0])?, 1000)?, first(darcy(&paths[1])?, 200)?]);
            }
            Self::Vorticity => vorticity(&paths[0])?,
            Self::Airfoil => on_mesh(&paths, 4)?,
            Self::Pipe => on_mesh(&paths, 0)?,
            Self::Plasticity => plasticity(&paths[0])?,
            Self::Elasticity => elasticity(&paths)?,
        };
        let (mut train, mut test) = if self == Self::Plasticity { (900, 80) } else { (1000, 200) };
        let samples = all.samples();
        ensure!(samples > 1, "there is only one sample to split");
        if samples < train + test {
            test = (samples * test / (train + test)).max(1);
            train = samples - test;
            progress.note(&format!(
                "too few samples for the standard split: taking {train} and {test}"
            ));
        }
        let start = if matches!(self, Self::Airfoil | Self::Pipe) { train } else { samples - test };
        Ok([part(&all, 0..train)?, part(&all, start..start + test)?])
    }
}

fn first(all: Pairs, most: usize) -> Result<Pairs> {
    part(&all, 0..most.min(all.samples()))
}

fn part(all: &Pairs, samples: std::ops::Range<usize>) -> Result<Pairs> {
    let (input, output) = (all.input.shape(), all.solutions()?.shape());
    let last = input.len() - 1;
    ensure!(
        input[..last] == output[..last],
        "the inputs are {input:?}, but the outputs {output:?}"
    );
    Ok(all.subset(&Vec::from_iter(samples)))
}
