//! Between pairs in their own units and the tensors that the network sees.

use anyhow::{Context, Result, bail, ensure};
use itertools::{Itertools, izip};
use ndarray::{Array3, ArrayD, Axis};
use serde::{Deserialize, Serialize};

use super::Mirror;
use super::scaling::Scaling;
use crate::data::{LazyPairs, NamedWeights, Pairs};
use crate::gpu::Gpu;
use crate::nn::{DiT, DiTShape, Domain};
use crate::tensor::Tensor;

/// This many pairs show which reflections they allow.
const MIRROR_SAMPLES: usize = 200;
/// The names of the means in a model's file.
const MEANS: [&str; 3] = ["mean.input", "mean.points", "mean.output"];

/// The points of one sample that the network sees together.
pub(super) struct Part {
    pub sample: usize,
    pub points: Vec<usize>,
    /// The image that the order of the points makes.
    pub mirror: Mirror,
}

/// Some problems on the device.
pub(super) struct Batch {
    /// The inputs, then any coordinates, then a flag for each reflection.
    pub input: Tensor,
    /// On a cloud, where the points lie in the unit cube.
    pub places: Option<Tensor>,
}

/// What a surrogate knows of the pairs that it was trained on.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Encoding {
    pub domain: Domain,
    input: Scaling,
    points: Option<Scaling>,
    pub output: Scaling,
    /// The least and greatest of each of a cloud's coordinates.
    bounds: Vec<[f64; 2]>,
    /// The largest standardised value of any solution.
    pub reach: f64,
    /// The reflections that it is trained with.
    pub mirror: Mirror,
}

fn sample_of(array: &ArrayD<f64>, sample: usize) -> std::borrow::Cow<'_, [f64]> {
    let view = array.index_axis(Axis(0), sample);
    view.to_slice().map_or_else(|| view.iter().copied().collect(), Into::into)
}

fn domain_of(pairs: &Pairs) -> Domain {
    pairs.cloud().map_or(Domain::Grid(pairs.extents().to_vec()), |points| {
        Domain::Cloud(Pairs::channels(points))
    })
}

/// Says what problems are like. Those that a model can solve are described as its own are.
fn describe(domain: &Domain, inputs: usize, coordinates: Option<usize>) -> String {
    let space = match (domain, coordinates) {
        (Domain::Cloud(axes), _) => format!("a cloud of points in {axes} dimensions"),
        (Domain::Grid(extents), None) => format!("{} points", extents.iter().format(" x ")),
        (Domain::Grid(extents), Some(axes)) => {
            format!("{} points with {axes} coordinates", extents.iter().format(" x "))
        }
    };
    format!("{inputs} input channels on {space}")
}

/// Fails unless every value of the arrays `names` is finite. `first` numbers the first pair.
fn check_finite(pairs: &Pairs, first: usize, names: &[&str]) -> Result<()> {
    for (name, array) in pairs.named().filter(|(name, _)| names.contains(name)) {
        let values = array.as_slice().expect("parts are row-major");
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            let sample = first + at / (array.len() / pairs.samples());
            bail!(
                "'{name}' of sample {sample} holds a value that is not finite; fill it or drop the sample"
            );
        }
    }
    Ok(())
}

impl Encoding {
    /// With a checksum of the pairs.
    pub fn of(pairs: &LazyPairs<'_>) -> Result<(Self, u32)> {
        let first = pairs.read(&[0])?;
        ensure!(!first.solutions()?.is_empty(), "'output' is empty");
        ensure!(
            !first.input.is_empty() || first.points.is_some(),
            "there is no array 'input'; name it with --field input=NAME"
        );
        let mut bounds = vec![[f64::MAX, f64::MIN]; first.cloud().map_or(0, Pairs::channels)];
        let mut digest = crc32fast::Hasher::new();
        for part in pairs.parts() {
            let (samples, part) = part?;
            check_finite(&part, samples.start, &["input", "output", "points"])?;
            part.named()
                .flat_map(|(_, array)| array.as_slice())
                .for_each(|own| digest.update(bytemuck::cast_slice(own)));
            for (axis, &x) in izip!((0..bounds.len()).cycle(), part.cloud().into_iter().flatten()) {
                bounds[axis] = [bounds[axis][0].min(x), bounds[axis][1].max(x)];
            }
        }
        let (input, _) = Scaling::of(pairs, |own| Some(&own.input))?.expect("there is an input");
        let (output, reach) =
            Scaling::of(pairs, |own| own.output.as_ref())?.expect("there is an output");
        let points = Scaling::of(pairs, |own| own.points.as_ref())?.map(|(scaling, _)| scaling);
        let (domain, mirror) = (domain_of(&first), Mirror::default());
        Ok((Self { domain, input, points, output, bounds, reach, mirror }, digest.finalize()))
    }

    /// Adopts the reflections that a grid's `pairs` allow.
    pub fn find_mirror(&mut self, all: &LazyPairs<'_>) -> Result<()> {
        let Domain::Grid(extents) = &self.domain else { return Ok(()) };
        let (samples, points) = (all.samples().min(MIRROR_SAMPLES), extents.iter().product());
        let pairs =
            all.read(&(0..samples).map(|sample| sample * all.samples() / samples).collect_vec())?;
        let solutions = pairs.solutions()?;
        let standardised = |array: &ArrayD<f64>, scaling: &Scaling| {
            let mut values = Vec::new();
            for sample in 0..samples {
                let own = sample_of(array, sample);
                values.extend((0..points).flat_map(|point| scaling.standardise(&own, point)));
            }
            Array3::from_shape_vec((samples, points, Pairs::channels(array)), values)
        };
        let both =
            [standardised(&pairs.input, &self.input)?, standardised(solutions, &self.output)?];
        self.mirror = Mirror::allowed_by(both, extents);
        Ok(())
    }

    fn coordinates(&self) -> Option<usize> {
        self.points.as_ref().map(|points| points.deviation.len())
    }

    /// Fails unless `pairs` are problems of the kind that it was made for. `first` numbers the first.
    pub fn check(&self, pairs: &Pairs, first: usize) -> Result<()> {
        let own = describe(&self.domain, self.input.deviation.len(), self.coordinates());
        let coordinates = pairs.points.as_ref().map(Pairs::channels);
        let given = describe(&domain_of(pairs), Pairs::channels(&pairs.input), coordinates);
        ensure!(own == given, "the model is for {own}, but these pairs have {given}");
        check_finite(pairs, first, &["input", "points"])
    }

    /// The channels of a problem, and of its solution.
    pub fn channels(&self) -> [usize; 2] {
        [
            self.input.deviation.len() + self.coordinates().unwrap_or(0) + self.mirror.count(),
            self.output.deviation.len(),
        ]
    }

    pub fn network(&self, shape: &DiTShape) -> DiT {
        let [inputs, outputs] = self.channels();
        DiT::new(shape, &self.domain, [inputs + outputs, outputs])
    }

    /// The shape of a batch of `parts`.
    pub fn shape(&self, parts: &[Part], channels: usize) -> Vec<usize> {
        match &self.domain {
            Domain::Grid(extents) => [&[parts.len()], &extents[..], &[channels]].concat(),
            Domain::Cloud(_) => vec![parts.len(), parts[0].points.len(), channels],
        }
    }

    /// Uploads `parts` of some arrays side by side, standardised and followed by the flags of `mirror`.
    fn upload(
        &self,
        gpu: &Gpu,
        arrays: &[(&ArrayD<f64>, &Scaling)],
        mirror: Mirror,
        parts: &[Part],
    ) -> Tensor {
        let channels: usize = arrays.iter().map(|(array, _)| Pairs::channels(array)).sum();
        let shape = self.shape(parts, channels + mirror.count());
        let mut values = Vec::with_capacity(shape.iter().product());
        for Part { sample, points, mirror: own } in parts {
            let flags = mirror.flags(*own);
            let samples = arrays
                .iter()
                .map(|(array, scaling)| (sample_of(array, *sample), scaling))
                .collect_vec();
            for &point in points {
                for (sample, scaling) in &samples {
                    values.extend(scaling.standardise(sample, point));
                }
                values.extend(&flags);
            }
        }
        Tensor::new(gpu, &shape, &values)
    }

    pub fn problems(&self, gpu: &Gpu, pairs: &Pairs, parts: &[Part]) -> Batch {
        let mut arrays = vec![(&pairs.input, &self.input)];
        arrays.extend(pairs.points.as_ref().zip(self.points.as_ref()));
        let unit_cube = Scaling {
            mean: self.bounds.iter().map(|[low, _]| *low as f32).collect(),
            deviation: self.bounds.iter().map(|[low, high]| high - low).collect(),
        };
        Batch {
            input: self.upload(gpu, &arrays, self.mirror, parts),
            places: pairs
                .cloud()
                .map(|points| self.upload(gpu, &[(points, &unit_cube)], Mirror::default(), parts)),
        }
    }

    pub fn solutions(&self, gpu: &Gpu, output: &ArrayD<f64>, parts: &[Part]) -> Tensor {
        self.upload(gpu, &[(output, &self.output)], Mirror::default(), parts)
    }

    pub fn store_means(&self, weights: &mut NamedWeights) {
        let scalings = [Some(&self.input), self.points.as_ref(), Some(&self.output)];
        for (name, scaling) in MEANS.into_iter().zip(scalings) {
            let mean = scaling.map(|scaling| scaling.mean.clone());
            weights.extend(mean.map(|mean| (name.to_owned(), (vec![mean.len()], mean))));
        }
    }

    pub fn take_means(&mut self, weights: &mut NamedWeights) -> Result<()> {
        let (points, is_sound) = match &self.domain {
            Domain::Grid(extents) => (extents.iter().product(), (1..=3).contains(&extents.len())),
            Domain::Cloud(axes) => {
                (1, [Some(self.bounds.len()), self.coordinates()] == [Some(*axes); 2])
            }
        };
        ensure!(
            is_sound && points > 0 && !self.channels().contains(&0),
            "its description is damaged"
        );
        let scalings = [Some(&mut self.input), self.points.as_mut(), Some(&mut self.output)];
        for (name, scaling) in MEANS.into_iter().zip(scalings) {
            let Some(scaling) = scaling else { continue };
            let mean = weights
                .remove(name)
                .filter(|(_, mean)| mean.len() == points * scaling.deviation.len());
            scaling.mean = mean.with_context(|| format!("it lacks '{name}'"))?.1;
        }
        Ok(())
    }
}
