//! The values of one frame, and the torus on which their stationary covariances live.

use std::f64::consts::TAU;

use itertools::{Itertools, iproduct};
use ndarray::Array2;
use rustfft::{FftDirection, FftPlanner, num_complex::Complex64};

use crate::ops::fast_length;

/// An axis with ends is padded by its own length, up to this many points or a quarter of it.
const PADDING: usize = 64;

/// The values of a frame, in the order `[x, y, field]`.
#[derive(Clone, Debug)]
pub struct Space {
    /// Along x and y. A line has one y.
    pub points: [usize; 2],
    /// The values at each point.
    pub fields: usize,
    /// Whether the last point of each axis is next to the first.
    pub periodic: [bool; 2],
    /// For each value, whether it is masked. States go on smoothly under the mask.
    pub mask: Vec<bool>,
}

impl Space {
    /// The number of values.
    pub fn size(&self) -> usize {
        self.mask.len()
    }

    /// The x, y and field of a value.
    pub(super) fn place(&self, at: usize) -> [usize; 3] {
        [at / self.fields / self.points[1], at / self.fields % self.points[1], at % self.fields]
    }

    pub(super) fn offset(&self, [x, y, field]: [usize; 3]) -> usize {
        (x * self.points[1] + y) * self.fields + field
    }

    /// The value that is `steps` from `at` along `axis`, unless that is past an end.
    pub(super) fn beside(&self, at: usize, axis: usize, steps: isize) -> Option<usize> {
        let (mut place, points) = (self.place(at), self.points[axis] as isize);
        let index = place[axis] as isize + steps;
        place[axis] = index.rem_euclid(points) as usize;
        (self.periodic[axis] || (0..points).contains(&index)).then(|| self.offset(place))
    }

    pub(super) fn axes(&self) -> usize {
        1 + usize::from(self.points[1] > 1)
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
            let square = |(frame, &place): (&[f64], &[usize; 3])| {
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
        Torus([0, 1].map(|axis| match self.points[axis] {
            points if self.periodic[axis] || points == 1 => points,
            points => fast_length(points + points.min(PADDING).max(points / 4)),
        }))
    }
}

/// The points along x and y of a periodic grid that holds a [`Space`] in its corner.
#[derive(Clone, Copy)]
pub(super) struct Torus(pub [usize; 2]);

impl Torus {
    pub fn size(self) -> usize {
        self.0[0] * self.0[1]
    }

    pub fn index(self, [x, y]: [isize; 2]) -> usize {
        let [width, height] = self.0.map(|points| points as isize);
        // Dividing is slow, and seldom needed.
        let wrapped = |own: isize, points: isize| match own + if own < 0 { points } else { 0 } {
            inside if (0..points).contains(&inside) => inside,
            outside => outside.rem_euclid(points),
        };
        (wrapped(x, width) * height + wrapped(y, height)) as usize
    }

    pub fn place(self, index: usize) -> [isize; 2] {
        [index / self.0[1], index % self.0[1]].map(|own| own as isize)
    }

    /// The place along `axis` as a point on a circle. Any kernel stays a covariance under the
    /// straight distance between such points.
    pub fn on_circle(self, axis: usize, place: f64) -> Complex64 {
        let points = self.0[axis] as f64;
        Complex64::from_polar(points / TAU, TAU * place / points)
    }

    /// The discrete Fourier transform, with no factor, for statistics that need f64.
    pub fn transform(self, direction: FftDirection) -> impl Fn(&mut [Complex64]) + Sync {
        let ([width, height], mut planner) = (self.0, FftPlanner::new());
        let [along_x, along_y] = self.0.map(|points| planner.plan_fft(points, direction));
        move |values| {
            let mut turned = values.to_vec();
            along_y.process(values);
            transpose::transpose(values, &mut turned, height, width);
            along_x.process(&mut turned);
            transpose::transpose(&turned, values, width, height);
        }
    }

    /// One field of a frame, with zeros around it.
    pub fn embed(self, space: &Space, frame: &[f64], field: usize) -> Vec<Complex64> {
        let mut values = vec![Complex64::ZERO; self.size()];
        for (x, y) in iproduct!(0..space.points[0], 0..space.points[1]) {
            values[x * self.0[1] + y].re = frame[space.offset([x, y, field])];
        }
        values
    }
}
