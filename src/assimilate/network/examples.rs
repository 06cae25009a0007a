//! What the network learns from: the history, kriged from readings that lie as the user's do.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array2, Axis, s};
use rand::RngExt;

use super::marks;
use crate::assimilate::knowledge::Knowledge;
use crate::assimilate::linear::{regression, stacked};
use crate::assimilate::{Effort, Kriging, Run, Space};
use crate::data::Reading;

/// The most examples that share one pattern of readings, and the most values in them.
const GROUP: [usize; 2] = [32, 1 << 21];
/// The points on which nonlinearity is tested.
const TESTED: usize = 60_000;

pub(super) struct Example {
    /// The number of its marks.
    pub pattern: usize,
    pub estimate: Vec<f32>,
    /// The estimate less the truth.
    pub error: Vec<f32>,
}

#[derive(Default)]
pub(super) struct Examples {
    pub marks: Vec<Vec<f32>>,
    pub all: Vec<Example>,
}

/// A `pattern` with some readings dropped and, as often as not, moved round in time and space.
fn varied(space: &Space, pattern: &Run, random: &mut impl RngExt) -> Run {
    let (frames, is_moved, dropped) =
        (pattern.times.len(), random.random_bool(0.6), random.random_range(0.0..0.15));
    let delay = random.random_range(0..frames);
    let [x, y] = [0, 1].map(|axis| {
        (random.random_range(0..space.points[axis]) * usize::from(space.periodic[axis])) as f64
    });
    let shifts = [x, y, 0.0];
    // Readings of only some frames, as before a forecast, stay in them.
    let is_spread =
        pattern.readings.iter().map(|own| own.frame(&pattern.times)).unique().count() == frames;
    let moved = |own: &Reading| Reading {
        time: pattern.times[(own.frame(&pattern.times) + delay * usize::from(is_spread)) % frames],
        place: [0, 1, 2].map(|axis| (own.place[axis] + shifts[axis]) % space.points[axis] as f64),
        ..*own
    };
    let kept = pattern.readings.iter().filter(|_| !random.random_bool(dropped));
    Run {
        readings: kept.map(|own| if is_moved { moved(own) } else { *own }).collect(),
        ..pattern.clone()
    }
}

impl Examples {
    /// Adds a group of `truths`, or of their symmetric images, under one of `patterns`.
    pub fn add(
        &mut self,
        knowledge: &Knowledge,
        kriging: &Kriging<'_>,
        truths: &Array2<f64>,
        patterns: &[Run],
        effort: &Effort,
    ) -> Result<()> {
        let (number, space) = (self.marks.len(), &knowledge.space);
        let (effort, count) =
            (effort.part(number), (GROUP[1] / truths.ncols()).clamp(2, GROUP[0]) / 2 * 2);
        let mut random = effort.random(2);
        let window = varied(space, &patterns[number % patterns.len()], &mut random);
        let image = |_| {
            let row = random.random_range(0..truths.nrows());
            knowledge
                .symmetries()
                .image(random.random::<u32>() as usize, truths.slice(s![row..=row, ..]))
        };
        let chosen = stacked(&(0..count).map(image).collect_vec());
        for (truth, error) in izip!(chosen.rows(), kriging.errors(&window, &chosen, &effort)?) {
            let estimate =
                izip!(truth, &error).map(|(&truth, error)| truth as f32 + error).collect();
            self.all.push(Example { pattern: number, estimate, error });
        }
        self.marks.push(marks(space, &window));
        Ok(())
    }

    /// The share of kriging's squared error that products of its own local differences predict, in
    /// examples that they were not fitted to. For a Gaussian field it is zero.
    pub fn nonlinearity(&self, space: &Space, effort: &Effort) -> f64 {
        let (mut random, size) = (effort.random(3), space.size());
        let (mut features, mut errors) = (Vec::new(), Vec::new());
        for index in 0..TESTED {
            let Example { estimate, error, .. } = &self.all[index * self.all.len() / TESTED];
            let (frame, at) =
                (random.random_range(0..estimate.len() / size), random.random_range(0..size));
            let value = |frame: usize, at: usize| f64::from(estimate[frame * size + at]);
            let mut local = vec![
                1.0,
                value((frame + 1).min(estimate.len() / size - 1), at)
                    - value(frame.saturating_sub(1), at),
            ];
            local.extend(
                (0..space.fields.min(3)).map(|other| {
                    value(frame, at - at % space.fields + (at + other) % space.fields)
                }),
            );
            for (axis, reach) in (0..space.axes()).cartesian_product([1, 3]) {
                let [low, high] = [-reach, reach]
                    .map(|steps| value(frame, space.beside(at, axis, steps).unwrap_or(at)));
                local.extend([high - low, high + low - 2.0 * value(frame, at)]);
            }
            features.extend(
                local.iter().combinations_with_replacement(2).map(|pair| pair[0] * pair[1]),
            );
            // A field that looks the same upside down has only odd powers.
            let own = value(frame, at);
            features.extend(
                local[1..].iter().flat_map(|other| [own * own * other, own * other * other]),
            );
            errors.push(f64::from(error[frame * size + at]) * f64::from(!space.mask[at]));
        }
        let features = Array2::from_shape_vec((TESTED, features.len() / TESTED), features)
            .expect("rows are alike");
        let features = &features / (features.pow2().sum_axis(Axis(0)).sqrt() + 1e-100);
        let errors = ndarray::Array1::from(errors).insert_axis(Axis(1));
        let (fitted, judged) = (s![..TESTED / 2, ..], s![TESTED / 2.., ..]);
        let slopes =
            regression(&features.slice(fitted).to_owned(), &errors.slice(fitted).to_owned(), 1e-6);
        let left = &errors.slice(judged) - &features.slice(judged).dot(&slopes);
        1.0 - left.pow2().sum() / errors.slice(judged).pow2().sum()
    }
}
