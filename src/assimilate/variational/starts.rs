//! The controls that cross-validation ended on, from which a later fit to the same readings goes on.

use ndarray::{Array1, ArrayView1};

use crate::assimilate::Run;
use crate::data::{NamedWeights, Reading};

/// A digest of some readings, in whatever order.
fn digest<'a>(times: &[f64], readings: impl Iterator<Item = &'a Reading>) -> u64 {
    let hash = |values: &[f64]| u64::from(crc32fast::hash(bytemuck::cast_slice(values)));
    readings.map(|own| hash(&own.key().map(|part| part.0))).sum::<u64>() + hash(times)
}

/// It begins with what all folds of a run have in common.
fn name(run: &Run) -> [String; 2] {
    let whole = digest(&run.times, run.readings.iter().chain(&run.held_out));
    [format!("{whole:x}."), format!("{whole:x}.{:x}", digest(&run.times, run.held_out.iter()))]
}

pub(super) fn keep(starts: &mut NamedWeights, run: &Run, control: ArrayView1<'_, f64>) {
    let [_, name] = name(run);
    starts.insert(name, (vec![control.len()], control.iter().map(|&own| own as f32).collect()));
}

/// The control of this `size` that was kept for `run`. One with nothing held out takes any fold's.
pub(super) fn find(starts: &NamedWeights, run: &Run, size: usize) -> Option<Array1<f64>> {
    let name = &name(run)[usize::from(!run.held_out.is_empty())];
    let all =
        starts.iter().filter(|(own, (_, values))| own.starts_with(name) && values.len() == size);
    let (_, (_, values)) = all.min_by_key(|own| own.0)?;
    Some(values.iter().map(|&own| f64::from(own)).collect())
}
