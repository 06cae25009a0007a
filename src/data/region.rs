//! Parts of a dataset's grid: its mask, its repeated end points, and stretches of frames.

use std::ops::Range;

use itertools::{Itertools, izip};
use ndarray::{Axis, Slice};

use super::Dataset;

/// The rows and columns of the largest rectangle with nothing `masked`, in rows of this `width`.
fn largest_rectangle(masked: &[bool], width: usize) -> [Range<usize>; 2] {
    // For each column, how many rows are clear up to this one.
    let mut heights = vec![0; width];
    let mut best = [0..1, 0..0];
    for (x, row) in masked.chunks(width).enumerate() {
        heights.iter_mut().zip(row).for_each(|(n, &gap)| *n = if gap { 0 } else { *n + 1 });
        for first in 0..width {
            let mut height = usize::MAX;
            for (last, &own) in heights.iter().enumerate().skip(first) {
                height = height.min(own);
                if height * (last + 1 - first) > best[0].len() * best[1].len() {
                    best = [x + 1 - height..x + 1, first..last + 1];
                }
            }
        }
    }
    best
}

impl Dataset {
    /// Keeps a range of frames (axis 0), or of points along x (1), y (2) or z (3).
    fn cut(&self, axis: usize, kept: Range<usize>) -> Self {
        let mut grid = self.grid.clone();
        let coordinates = if axis == 0 { &mut grid.times } else { &mut grid.space[axis - 1] };
        *coordinates = coordinates[kept.clone()].to_vec();
        let values = self.values.slice_axis(Axis(axis + 1), Slice::from(kept.clone()));
        let mut part = self.like(grid, values.iter().copied().collect());
        if let Some(axis) = axis.checked_sub(1) {
            part.labels = self.labels.sliced(&self.grid, axis, Slice::from(kept));
        }
        part
    }

    /// Some frames of every trajectory.
    pub fn frames(&self, kept: Range<usize>) -> Self {
        self.cut(0, kept)
    }

    /// The values without the last point of the chosen axes of space.
    pub fn without_ends(&self, chosen: [bool; 3]) -> Self {
        let axes = self.grid.points().into_iter().enumerate().filter(|(axis, _)| chosen[*axis]);
        axes.fold(self.clone(), |data, (axis, extent)| data.cut(axis + 1, 0..extent - 1))
    }

    /// Whether the last point of `axis` is the first again: it has the same values, and the field
    /// closes far more smoothly without it.
    pub fn repeats_end(&self, axis: usize) -> bool {
        let extent = self.grid.points()[axis] as isize;
        let size = |indices: &[isize], weights: &[f64]| {
            let layer =
                |i: isize| self.values.index_axis(Axis(axis + 2), i.rem_euclid(extent) as usize);
            let parts = indices.iter().zip(weights).map(|(&i, &weight)| &layer(i) * weight);
            parts.reduce(|a, b| a + b).map_or(0.0, |sum| sum.pow2().sum().sqrt())
        };
        let (step, fourth) = ([1.0, -1.0], [1.0, -4.0, 6.0, -4.0, 1.0]);
        size(&[0, -1], &step) < 0.01 * size(&[0, 1], &step)
            && size(&[-3, -2, 0, 1, 2], &fourth) < 0.5 * size(&[-2, -1, 0, 1, 2], &fourth)
    }

    /// For each value of a frame, whether it is masked: NaN in every frame of every trajectory.
    pub fn mask(&self) -> Vec<bool> {
        let size = self.frame(0, 0).len();
        (0..size).map(|at| self.flat()[at..].iter().step_by(size).all(|v| v.is_nan())).collect()
    }

    /// If some cells are masked, the largest box of space in which none is.
    pub fn unmasked_box(&self) -> Option<Self> {
        let masked =
            self.mask().chunks(self.fields.len()).map(|cell| cell.contains(&true)).collect_vec();
        if !masked.contains(&true) {
            return None;
        }
        let [_, width, depth] = self.grid.box_points();
        let mut best = [0..1, 0..0, 0..1];
        let size = |ranges: &[Range<usize>; 3]| ranges.iter().map(Range::len).product::<usize>();
        for first in 0..depth {
            // Whether each column has a masked cell between the first layer and the last.
            let mut blocked = vec![false; masked.len() / depth];
            for last in first..depth {
                izip!(&mut blocked, masked.chunks(depth)).for_each(|(own, all)| *own |= all[last]);
                let [x, y] = largest_rectangle(&blocked, width);
                let own = [x, y, first..last + 1];
                if size(&own) > size(&best) {
                    best = own;
                }
            }
        }
        let axes = best.into_iter().take(self.grid.space.len()).enumerate();
        Some(axes.fold(self.clone(), |data, (axis, kept)| data.cut(axis + 1, kept)))
    }
}
