//! The points that are solved, and how a slot lays them out.

use itertools::Itertools;

use crate::data::Grid;
use crate::pde::{Boundary, Law};

/// One axis. Face i lies between points i - 1 and i, and the first and last faces are the ends.
#[derive(Clone, Debug)]
pub struct Axis {
    pub points: usize,
    /// With the padding, which makes room for the last face and fills the last strip.
    pub size: usize,
    pub start: f64,
    pub step: f64,
    pub is_periodic: bool,
    /// How far each end lies outside the outermost point, in steps.
    pub margin: f64,
}

#[derive(Clone, Debug)]
pub struct Mesh {
    pub axes: Vec<Axis>,
    /// For each place of a slot, whether it is a masked cell. It is empty if none is.
    pub masked: Vec<bool>,
    /// The neighbouring points that an invocation takes at once.
    pub strip: usize,
}

impl Mesh {
    /// A repeated end point is left out. `masked` is for every point of `grid`, or empty.
    pub fn new(
        law: &Law,
        grid: &Grid,
        masked: &[bool],
        has_faces: bool,
        [widest_strip, team]: [usize; 2],
    ) -> Self {
        let axis = |(axis, step): (usize, f64)| {
            let points = grid.space[axis].len() - usize::from(law.repeats_end(axis));
            let is_periodic = law.boundary.along(axis) == Boundary::Periodic;
            let is_centred = law.centred[axis] && !is_periodic;
            let size = points + usize::from(!is_periodic && (has_faces || is_centred));
            Axis {
                points,
                size,
                start: grid.space[axis][0],
                step,
                is_periodic,
                margin: 0.5 * f64::from(is_centred),
            }
        };
        let mut axes = grid.spacing().into_iter().enumerate().map(axis).collect_vec();
        let is_line = axes.len() == 1;
        let last = axes.last_mut().expect("there is an axis");
        let strip = if last.is_periodic {
            widest_strip.min(1 << last.size.trailing_zeros())
        } else {
            widest_strip
        };
        // The invocations that share a line take equally many strips.
        let strips =
            if is_line && !last.is_periodic { last.size.div_ceil(strip * team).min(8) } else { 1 };
        last.size = last.size.next_multiple_of(strip * strips);
        let mut mesh = Self { axes, masked: Vec::new(), strip };
        if masked.contains(&true) {
            let extents = grid.points();
            let is_masked = |place: Vec<usize>| {
                let is_inside = place.iter().zip(&mesh.axes).all(|(&own, axis)| own < axis.points);
                is_inside
                    && masked
                        [place.iter().zip(&extents).fold(0, |at, (own, extent)| at * extent + own)]
            };
            mesh.masked = mesh.places().map(is_masked).collect();
        }
        mesh
    }

    pub fn cells(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    pub fn points(&self) -> usize {
        self.axes.iter().map(|axis| axis.points).product()
    }

    /// How far apart the neighbours along `axis` are in a slot.
    pub fn stride(&self, axis: usize) -> usize {
        self.axes[axis + 1..].iter().map(|axis| axis.size).product()
    }

    /// The index along each axis of every place of a slot.
    pub fn places(&self) -> impl Iterator<Item = Vec<usize>> + use<> {
        self.axes
            .iter()
            .map(|axis| 0..axis.size)
            .collect_vec()
            .into_iter()
            .multi_cartesian_product()
    }

    /// Something of each axis, as the shaders have it: three, with `absent` in front.
    pub fn in_three<T: Copy>(&self, absent: T, of_axis: impl Fn(usize) -> T) -> [T; 3] {
        [0, 1, 2].map(|own| (own + self.axes.len()).checked_sub(3).map_or(absent, &of_axis))
    }
}
