//! A network that learns what kriging misses, where the dynamics are nonlinear and no equation holds.
//!
//! It sees kriging's estimate and where the readings are, on patches of space and time, and gives a
//! correction and the size of the error that is left.

mod examples;
mod training;

use anyhow::Result;
use itertools::{Itertools, iproduct, izip};

use super::{Ensemble, Run, Space};
use crate::data::NamedWeights;
use crate::gpu::Gpu;
use crate::nn::{Conv, Init, Linear, Parameters};
use crate::tensor::Tensor;
pub(super) use training::train;

const BLOCKS: usize = 4;
/// The cells that are added on both sides of a periodic axis, since convolutions do not wrap.
const HALO: usize = 6;
/// The name, among its weights, of each field's unit of error.
const UNITS: &str = "units";

/// The cells `[t, x, y]` of a box, and its corner among the window's points.
#[derive(Clone, Copy)]
struct Crop {
    cells: [usize; 3],
    corner: [isize; 3],
}

pub(super) struct Network {
    space: Space,
    frames: usize,
    /// The points `[t, x, y]` of a cell.
    patch: [usize; 3],
    parameters: Parameters,
    first: Conv,
    blocks: Vec<[Conv; 2]>,
    /// The correction, and the logarithm of the mean absolute error after it.
    heads: [Linear; 2],
}

/// One at the value nearest to each reading.
fn marks(space: &Space, window: &Run) -> Vec<f32> {
    let (mut marks, shape) = (vec![0.0; window.times.len() * space.size()], space.frame_shape());
    for reading in &window.readings {
        marks[reading.frame(&window.times) * space.size() + reading.offset(&shape)] = 1.0;
    }
    marks
}

impl Network {
    /// Whether there can be one: a convolution has at most three axes, and one is time.
    pub fn suits(space: &Space) -> bool {
        space.axes() < 3
    }

    pub fn new(space: &Space, frames: usize) -> Self {
        let (patch, width) = if space.axes() == 1 { ([2, 4, 1], 48) } else { ([2, 2, 2], 32) };
        let (mut parameters, values) =
            (Parameters::default(), patch.iter().product::<usize>() * space.fields);
        let mut conv = |name: &str, inputs: usize| {
            Conv::same(&mut parameters, name, 1 + space.axes(), [inputs, width], Init::Random)
        };
        let first = conv("first", 2 * values);
        let blocks = (0..BLOCKS)
            .map(|block| ["a", "b"].map(|half| conv(&format!("block{block}.{half}"), width)))
            .collect();
        let heads = ["correction", "spread"]
            .map(|name| Linear::new(&mut parameters, name, &[width, values], Init::Zeros));
        Self { space: space.clone(), frames, patch, parameters, first, blocks, heads }
    }

    fn forward(&self, w: &[Tensor], inputs: &Tensor) -> [Tensor; 2] {
        let block = |h: Tensor, [a, b]: &[Conv; 2]| {
            b.forward(w, &a.forward(w, &h.silu(), None).silu(), Some(&h))
        };
        let h = self.blocks.iter().fold(self.first.forward(w, inputs, None), block);
        self.heads.each_ref().map(|head| head.forward(w, &h, None))
    }

    fn extents(&self) -> [usize; 3] {
        [self.frames, self.space.points[0], self.space.points[1]]
    }

    fn wraps(&self, axis: usize) -> bool {
        axis > 0 && self.space.periodic[axis - 1]
    }

    /// The window's value at each of `[cell, point, field]`, if it has one, and that cell's distance
    /// from where the crop cuts a periodic axis.
    fn places(&self, Crop { cells, corner }: Crop) -> Vec<Option<(usize, usize)>> {
        let (extents, patch, mut places) = (self.extents(), self.patch, Vec::new());
        for cell in iproduct!(0..cells[0], 0..cells[1], 0..cells[2]).map(<[usize; 3]>::from) {
            let depths = (0..3)
                .filter(|&axis| self.wraps(axis))
                .map(|axis| cell[axis].min(cells[axis] - 1 - cell[axis]));
            let depth = depths.min().unwrap_or(usize::MAX);
            for point in iproduct!(0..patch[0], 0..patch[1], 0..patch[2]).map(<[usize; 3]>::from) {
                let [t, x, y] = [0, 1, 2].map(|axis| {
                    let (index, extent) = (
                        corner[axis] + (cell[axis] * patch[axis] + point[axis]) as isize,
                        extents[axis] as isize,
                    );
                    (self.wraps(axis) || index < extent).then(|| index.rem_euclid(extent) as usize)
                });
                let place = |field: usize| {
                    let at = self.space.offset([x?, y?, 0, field]);
                    (!self.space.mask[at]).then_some((t? * self.space.size() + at, depth))
                };
                places.extend((0..self.space.fields).map(place));
            }
        }
        places
    }

    /// The shape of `samples` crops with so many channels for each value.
    fn shape(&self, samples: usize, cells: [usize; 3], channels: usize) -> Vec<usize> {
        let values = self.patch.iter().product::<usize>() * self.space.fields;
        [&[samples], &cells[..=self.space.axes()], &[channels * values]].concat()
    }

    fn inputs<'a>(
        places: &'a [Option<(usize, usize)>],
        estimate: &'a [f32],
        marks: &'a [f32],
    ) -> impl Iterator<Item = f32> + 'a {
        places.iter().flat_map(|place| {
            place.map_or([0.0; 2], |(at, _)| [3.0 * estimate[at], 3.0 * marks[at]])
        })
    }

    /// Corrects kriging's `ensemble` for a `window`, and scales its members to the error that is left.
    pub fn correct(
        &self,
        gpu: &Gpu,
        saved: &NamedWeights,
        window: &Run,
        ensemble: &mut Ensemble,
    ) -> Result<()> {
        let (weights, extents) = (self.parameters.upload(gpu, saved)?, self.extents());
        let units =
            saved.get(UNITS).map(|(_, own)| own).filter(|own| own.len() == self.space.fields);
        let units = anyhow::Context::context(units, "the network lacks its units")?;
        let halo = [0, 1, 2].map(|axis| if self.wraps(axis) { HALO } else { 0 });
        let crop = Crop {
            cells: [0, 1, 2].map(|axis| extents[axis].div_ceil(self.patch[axis]) + 2 * halo[axis]),
            corner: [0, 1, 2].map(|axis| -((halo[axis] * self.patch[axis]) as isize)),
        };
        let (places, spread) = (self.places(crop), ensemble.spread());
        let estimate = ensemble.estimate.iter().map(|&own| own as f32).collect_vec();
        let inputs = Self::inputs(&places, &estimate, &marks(&self.space, window)).collect_vec();
        let [corrections, sizes] =
            self.forward(&weights, &Tensor::new(gpu, &self.shape(1, crop.cells, 2), &inputs));
        let mut is_done = vec![false; estimate.len()];
        for (place, correction, size) in izip!(places, corrections.read()?, sizes.read()?) {
            let Some((at, _)) = place.filter(|&(at, depth)| depth >= HALO && !is_done[at]) else {
                continue;
            };
            let unit = units[at % units.len()];
            ensemble.estimate[at] += f64::from(unit * correction);
            // A normal number's deviation is 1.25 times its mean size.
            let factor = 1.25 * unit * size.exp() / (spread[at] as f32).max(1e-20);
            ensemble.deviations.iter_mut().for_each(|member| member[at] *= factor);
            is_done[at] = true;
        }
        Ok(())
    }
}
