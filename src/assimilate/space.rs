//! The values of one frame, and the torus on which their stationary covariances live.

use std::f64::consts::TAU;

use itertools::{Itertools, iproduct, izip};
use ndarray::Array2;
use rustfft::{FftDirection, FftPlanner, num_complex::Complex64};

use crate::data::unravel;
use crate::ops::fast_length;

/// An axis with ends is padded by its own length, up to this many points or a quarter of it.
/// There is a number for one, two and three axes, since the cost is a product over them.
const PADDING: [usize; 3] = [64, 64, 12];

/// The values of a frame, in the order `[x, y, z, field]`.
#[derive(Clone, Debug)]
pub struct Space {
    /// Along x, y and z. An axis that the grid lacks has one.
    pub points: [usize; 3],
    /// The values at each point.
    pub fields: usize,
    /// Whether the last point of each axis is next to the first.
    pub periodic: [bool; 3],
    /// For each value, whether it is masked. States go on smoothly under the mask.
    pub mask: Vec<bool>,
}

impl Space {
    /// The number of values.
    pub fn size(&self) -> usize {
        self.mask.len()
    }

    pub(super) fn frame_shape(&self) -> [usize; 4] {
        let [x, y, z] = self.points;
        [x, y, z, self.fields]
    }

    /// The x, y, z and field of a value.
    pub(super) fn place(&self, at: usize) -> [usize; 4] {
        unravel(at, self.frame_shape())
    }

    pub(super) fn offset(&self, place: [usize; 4]) -> usize {
        izip!(place, self.frame_shape()).fold(0, |at, (index, extent)| at * extent + index)
    }

    /// The value that is `steps` from `at` along `axis`, unless that is past an end.
    pub(super) fn beside(&self, at: usize, axis: usize, steps: isize) -> Option<usize> {
        let (mut place, points) = (self.place(at), self.points[axis] as isize);
        let index = place[axis] as isize + steps;
        place[axis] = index.rem_euclid(points) as usize;
        (self.periodic[axis] || (0..points).contains(&index)).then(|| self.offset(place))
    }

    pub(super) fn axes(&self) -> usize {
        1 + self.points.iter().rposition(|&points| points > 1).unwrap_or(0)
    }

    /// The points that are not masked.
    pub(super) fn open_points(&self) -> usize {
        self.mask.chunks(self.fields).filter(|point| point.contains(&false)).count()
    }

    /// Whether `states` are about as smooth across the ends of `axis` as beside them.
    pub(super) fn closes(&self, states: &Array2<f64>, axis: usize) -> bool {
        let last = self.points[axis] - 1;
        let ends = (0..self.size()).map(|at| self.place(at)).filter(|place| place[axis] == 0);
        let ends = ends.collect_vec();
        let bend = |indices: [usize; 3]| -> f64 {
            let frames = states.as_slice().expect("states are contiguous").chunks(self.size());
            let square = |(frame, &place): (&[f64], &[usize; 4])| {
                let [a, b, c] = indices.map(|index| {
                    let mut place = place;
                    place[axis] = index;
                    frame[self.offset(place)]
                });
                (a - 2.0 * b + c).powi(2)
            };
            let squares = iproduct!(frames, &ends).map(square).filter(|square| !square.is_nan());
            let (sum, count) = squares.fold((0.0, 0.0), |(sum, n), square| (sum + square, n + 1.0));
            sum / count
        };
        last >= 3 && bend([last, 0, 1]) <= bend([0, 1, 2]) + bend([last - 2, last - 1, last])
    }

    pub(super) fn torus(&self) -> Torus {
        let most = PADDING[self.axes() - 1];
        Torus([0, 1, 2].map(|axis| match self.points[axis] {
            points if self.periodic[axis] || points == 1 => points,
            points => fast_length(points + points.min(most).max(points / 4)),
        }))
    }
}

/// The points along x, y and z of a periodic grid that holds a [`Space`] in its corner.
#[derive(Clone, Copy)]
pub(super) struct Torus(pub [usize; 3]);

impl Torus {
    pub fn size(self) -> usize {
        self.0.iter().product()
    }

    /// What a place along `axis` adds to an [`index`](Self::index).
    pub fn along(self, axis: usize, place: isize) -> usize {
        let points = self.0[axis] as isize;
        // Dividing is slow, and seldom needed.
        let wrapped = match place + if place < 0 { points } else { 0 } {
            inside if (0..points).contains(&inside) => inside,
            outside => outside.rem_euclid(points),
        };
        wrapped as usize * self.0[axis + 1..].iter().product::<usize>()
    }

    pub fn index(self, place: [isize; 3]) -> usize {
        (0..3).map(|axis| self.along(axis, place[axis])).sum()
    }

    pub fn place(self, index: usize) -> [isize; 3] {
        unravel(index, self.0).map(|own| own as isize)
    }

    /// The frequency of a mode along each axis, in cycles for each step.
    pub fn cycles(self, mode: usize) -> [f64; 3] {
        let place = self.place(mode);
        [0, 1, 2].map(|axis| {
            let points = self.0[axis] as isize;
            place[axis].min(points - place[axis]) as f64 / points as f64
        })
    }

    /// The place along `axis` as a point on a circle. Any kernel stays a covariance under the
    /// straight distance between such points.
    pub fn on_circle(self, axis: usize, place: f64) -> Complex64 {
        let points = self.0[axis] as f64;
        Complex64::from_polar(points / TAU, TAU * place / points)
    }

    /// The discrete Fourier transform, with no factor, for statistics that need f64.
    pub fn transform(self, direction: FftDirection) -> impl Fn(&mut [Complex64]) + Sync {
        let mut planner = FftPlanner::new();
        let long = self.0.into_iter().rev().filter(|&points| points > 1);
        let plans = long.map(|points| planner.plan_fft(points, direction)).collect_vec();
        move |values| {
            // Each axis in turn is the last, and is then moved to the front.
            for plan in &plans {
                let mut lines = values.to_vec();
                plan.process(&mut lines);
                transpose::transpose(&lines, values, plan.len(), lines.len() / plan.len());
            }
        }
    }

    /// One field of a frame, with zeros around it.
    pub fn embed(self, space: &Space, frame: &[f64], field: usize) -> Vec<Complex64> {
        let mut values = vec![Complex64::ZERO; self.size()];
        let ([width, height, depth], [_, rows, layers]) = (space.points, self.0);
        let points = iproduct!(0..width, 0..height, 0..depth);
        for ((x, y, z), point) in izip!(points, frame.chunks(space.fields)) {
            values[(x * rows + y) * layers + z].re = point[field];
        }
        values
    }
}
