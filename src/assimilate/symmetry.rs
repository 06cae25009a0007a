//! The shifts and reflections that a history does not change under, and its copies under them.

use itertools::{Itertools, iproduct, izip};
use ndarray::{Array2, ArrayView2, Axis, s};

use super::Space;
use super::linear::stacked;

/// A symmetry's images are at most this much further from the history than its own trajectories.
const TOLERANCE: f64 = 1.15;
/// The values that are compared, and the fewest trajectories that can tell.
const TEST_VALUES: usize = 1 << 21;
const FEWEST: usize = 32;
/// The most values and rows of a history with its copies.
const MOST_VALUES: usize = 1 << 23;
const MOST_ROWS: usize = 1 << 15;

/// For each value of a frame: the value that it comes from, a factor and an offset.
type Map = Vec<(usize, f64, f64)>;

fn apply(map: &Map, states: ArrayView2<'_, f64>) -> Array2<f64> {
    Array2::from_shape_fn(states.dim(), |(row, at)| {
        let (from, factor, offset) = map[at % map.len()];
        factor * states[[row, at - at % map.len() + from]] + offset
    })
}

fn composed(first: &Map, then: &Map) -> Map {
    let through = |&(from, factor, offset): &(usize, f64, f64)| {
        (first[from].0, factor * first[from].1, factor * first[from].2 + offset)
    };
    then.iter().map(through).collect()
}

/// The maps under which a history looks the same, the identity first.
pub(super) struct Symmetries(Vec<Map>);

impl Symmetries {
    /// `zeros` holds the normalised value of zero in each field.
    pub fn of(space: &Space, trajectories: &Array2<f64>, zeros: &[f64]) -> Self {
        let moved = |axis: usize, index: &dyn Fn(usize) -> usize, negated: usize| -> Map {
            let source = |at: usize| {
                let mut place = space.place(at);
                place[axis] = index(place[axis]);
                let (from, field) = (space.offset(place), place[3]);
                if negated >> field.min(8) & 1 == 1 {
                    (from, -1.0, 2.0 * zeros[field])
                } else {
                    (from, 1.0, 0.0)
                }
            };
            (0..space.size()).map(source).collect()
        };
        let mut maps = vec![moved(0, &|index| index, 0)];
        let count = trajectories.nrows().min(TEST_VALUES / trajectories.ncols());
        if count < FEWEST || space.mask.contains(&true) {
            return Self(maps);
        }
        let (tested, known) =
            trajectories.slice(s![..count, ..]).split_at(Axis(0), (count / 4).min(128));
        let squares = known.pow2().sum_axis(Axis(1));
        // The geometric mean of the distances from the images to their nearest known trajectories.
        let distance = |map: &Map| {
            let images = apply(map, tested);
            let gaps = &squares - images.dot(&known.t()) * 2.0;
            let nearest = izip!(gaps.rows(), images.rows()).map(|(gaps, image)| {
                gaps.fold(f64::INFINITY, |a, &b| a.min(b)) + image.dot(&image)
            });
            (nearest.map(|square| square.max(1e-300).ln()).sum::<f64>()
                / (2 * tested.nrows()) as f64)
                .exp()
        };
        let limit = TOLERANCE * distance(&maps[0]);

        let axes = (0..3).filter(|&axis| space.points[axis] > 1).collect_vec();
        let mut extend = |more: Vec<Map>| {
            let products = iproduct!(&more, &maps).map(|(then, first)| composed(first, then));
            let products = products.take(MOST_VALUES / space.size() / (2 * FEWEST)).collect_vec();
            maps.extend(products);
        };
        for &axis in &axes {
            let last = space.points[axis] - 1;
            let mirrors = (0..1 << space.fields.min(4))
                .map(|negated| moved(axis, &|index| last - index, negated));
            let best = mirrors.map(|map| (distance(&map), map)).min_by(|a, b| a.0.total_cmp(&b.0));
            extend(
                best.into_iter()
                    .filter(|(distance, _)| *distance <= limit)
                    .map(|(_, map)| map)
                    .collect(),
            );
        }
        for axis in axes.into_iter().filter(|&axis| space.periodic[axis]) {
            let points = space.points[axis];
            let shift = |by: usize| moved(axis, &|index| (index + by) % points, 0);
            if [points / 3, points / 7 + 1].iter().all(|&by| distance(&shift(by)) <= limit) {
                // The large shifts first, since there may be room for only some.
                extend(
                    (1..points).sorted_by_key(|by| by.reverse_bits()).take(64).map(shift).collect(),
                );
            }
        }
        Self(maps)
    }

    /// The image of `states` under the map of this `number`, counted round and round.
    pub fn image(&self, number: usize, states: ArrayView2<'_, f64>) -> Array2<f64> {
        apply(&self.0[number % self.0.len()], states)
    }

    /// `states`, and as many copies as there is room for.
    pub fn copies(&self, states: &Array2<f64>) -> Array2<f64> {
        let room = (MOST_VALUES / states.len()).min(MOST_ROWS / states.nrows()).max(1);
        let copies = self.0.iter().take(room).map(|map| apply(map, states.view())).collect_vec();
        stacked(&copies)
    }
}
