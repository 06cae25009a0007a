//! Guided draws of every window, in batches.

use anyhow::Result;

use super::guidance::{Guide, MAX_BATCH};
use super::windows::{Filled, Window};

/// The draws of each window, in the prior's number of frames. `before` windows came before these.
pub(super) fn draws(
    guide: &mut Guide<'_>,
    windows: &[Window],
    before: usize,
    report: &dyn Fn(f64),
) -> Result<Vec<Vec<Vec<f64>>>> {
    let (prior, count) = (guide.prior, guide.settings.draws);
    let (description, jobs) = (&prior.description, windows.len() * count);
    let frames = description.grid.times.len();
    // A batch shares its times, which matter only to an equation that reads them.
    let differ = guide.reads_time && windows.iter().any(|window| window.times != windows[0].times);
    let most = if differ { 1 } else { prior.micro_batch().min(MAX_BATCH) };

    // Draw d of window w is job w * count + d, whatever the rank and the batch that it falls to.
    let all = prior.gpu().ranks().share_out(jobs, |own| {
        let (mut drawn, mut first) = (Vec::new(), own.start);
        while first < own.end {
            let even = (own.end - first).div_ceil((own.end - first).div_ceil(most));
            let (batch, values) = prior.gpu().within_memory(even, |batch| {
                let readings = Vec::from_iter(
                    (first..first + batch)
                        .flat_map(|job| windows[job / count].snapped(description)),
                );
                let times = if guide.reads_time {
                    &windows[first / count].times
                } else {
                    &description.grid.times
                };
                let report = |done: f64| {
                    report(((first - own.start) as f64 + done * batch as f64) / own.len() as f64)
                };
                Ok((
                    batch,
                    guide.draw(&readings, &times[..frames], before * count + first, &report)?,
                ))
            })?;
            drawn.extend(values);
            first += batch;
        }
        Ok(drawn)
    })?;
    let size = all.len() / jobs;
    Ok(all
        .chunks(count * size)
        .map(|own| own.chunks(size).map(<[f64]>::to_vec).collect())
        .collect())
}

/// The mean of a window's draws and, with several, their spread.
pub(super) fn summarise(draws: Vec<Vec<f64>>, keep: bool) -> Filled {
    let all = ndarray::Array2::from_shape_fn((draws.len(), draws[0].len()), |(i, j)| draws[i][j]);
    let axis = ndarray::Axis(0);
    Filled {
        estimate: all.mean_axis(axis).expect("there is a draw").to_vec(),
        spread: if draws.len() > 1 { all.std_axis(axis, 1.0).to_vec() } else { Vec::new() },
        draws: if keep { draws } else { Vec::new() },
    }
}
