//! The guided draws alone, as the paper makes them.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array2, Axis};

use super::guidance::{Guide, MAX_BATCH};
use crate::assimilate::{Ensemble, Run, Windows};
use crate::data::{Dataset, Reading, Readings};

/// The draws of each window in turn. `before` windows came before these.
fn draws(
    guide: &mut Guide<'_>,
    windows: &[Run],
    before: usize,
    report: &dyn Fn(f64),
) -> Result<Vec<f64>> {
    let (prior, count) = (guide.prior, guide.settings.draws);
    let (description, shape) = (&prior.description, prior.description.batch_shape(1));
    // A batch shares its times, which matter only to an equation that reads them.
    let differ = guide.reads_time && windows.iter().any(|window| window.times != windows[0].times);
    let most = if differ { 1 } else { prior.micro_batch().min(MAX_BATCH) };

    // Draw d of window w is job w * count + d, whatever the rank and the batch that it falls to.
    prior.gpu().ranks().share_out(windows.len() * count, |own| {
        let (mut drawn, mut first) = (Vec::new(), own.start);
        while first < own.end {
            let even = (own.end - first).div_ceil((own.end - first).div_ceil(most));
            let (batch, values) = prior.gpu().within_memory(even, |batch| {
                let these = (first..first + batch).map(|job| &windows[job / count]);
                let readings = these
                    .flat_map(|own| Reading::snapped(&own.readings, &own.times, &shape[2..]))
                    .collect_vec();
                let times = if guide.reads_time {
                    &windows[first / count].times
                } else {
                    &description.grid.times
                };
                let report = |done: f64| {
                    report(((first - own.start) as f64 + done * batch as f64) / own.len() as f64)
                };
                Ok((batch, guide.draw(&readings, times, before * count + first, &report)?))
            })?;
            drawn.extend(values);
            first += batch;
        }
        Ok(drawn)
    })
}

/// The mean of the draws for each trajectory of `readings`, their spread if there are several, and
/// the draws themselves if they are to be kept. `before` trajectories came before these.
pub(super) fn fill(
    guide: &mut Guide<'_>,
    readings: Readings,
    (before, keep): (usize, bool),
    report: &dyn Fn(f64),
) -> Result<Dataset> {
    let (setting, count) = (guide.prior.setting(), guide.settings.draws);
    let framed = setting.framed(readings)?;
    setting.check_places(&framed.runs)?;
    let cover = Windows::new(framed.runs[0].times.len(), setting.grid.times.len());
    let (windows, each) =
        (framed.runs.iter().flat_map(|run| cover.cut(run)).collect_vec(), cover.starts().len());
    let drawn = draws(guide, &windows, before * each, report)?;

    let (size, mut values) = (drawn.len() / (windows.len() * count), Vec::new());
    for (windows, drawn) in izip!(windows.chunks(each), drawn.chunks(each * count * size)) {
        let whole = |draw: usize| {
            let parts = drawn.chunks(size).skip(draw).step_by(count);
            cover
                .join(
                    windows,
                    parts
                        .map(|own| Ensemble { estimate: own.to_vec(), ..Default::default() })
                        .collect(),
                )
                .estimate
        };
        let all = (0..count).flat_map(whole).collect_vec();
        let all = Array2::from_shape_vec((count, all.len() / count), all)?;
        values.extend(all.mean_axis(Axis(0)).expect("there is a draw"));
        if count > 1 {
            values.extend(all.std_axis(Axis(0), 1.0));
        }
        values.extend(all.iter().filter(|_| keep));
    }
    Ok(framed.dataset(
        &setting.scaling,
        &setting.memory.masked,
        &values,
        (count > 1, count * usize::from(keep)),
    ))
}
