//! Holds out some of the readings in the way that the gaps lie: whole stations, patches or single
//! points.

use std::collections::HashSet;

use itertools::Itertools;
use rand::{RngExt, rngs::ChaCha8Rng, seq::SliceRandom};

use crate::assimilate::{Effort, Run, Space};
use crate::data::Reading;

/// A run is cut into this many parts, of which a fold holds out one.
const PARTS: usize = 10;
/// Folds are added until they hold out this many readings, or this many stations.
const ENOUGH: [usize; 2] = [200, 60];
const MOST_FOLDS: usize = 64;
const MOST_READINGS: usize = 40_000;
/// Beyond so many values, more folds are made only for want of held-out readings, and then not at all.
const VALUES: [usize; 2] = [100_000, 600_000];

type Station = [u64; 3];

fn station(reading: &Reading) -> Station {
    reading.place.map(f64::to_bits)
}

/// The frame and value of each reading.
fn cells(space: &Space, run: &Run, readings: &[&Reading]) -> Vec<(usize, usize)> {
    let shape = space.frame_shape();
    readings.iter().map(|own| (own.frame(&run.times), own.offset(&shape))).collect()
}

/// Whether each of `readings` is under the gaps of another frame, in enough frames.
fn patches(space: &Space, run: &Run, readings: &[&Reading], random: &mut ChaCha8Rng) -> Vec<bool> {
    let cells = cells(space, run, readings);
    let (seen, frames): (HashSet<_>, _) = (cells.iter().copied().collect(), run.times.len());
    let by_frame = (0..cells.len()).into_group_map_by(|&i| cells[i].0);
    let (mut held, mut count) = (vec![false; cells.len()], 0);
    for attempt in 0..8 * frames {
        let (frame, lender) = (random.random_range(0..frames), random.random_range(0..frames));
        // Gaps that never move must be moved to hide anything.
        let shift = if attempt < 4 * frames {
            0
        } else {
            random.random_range(0..space.points[0]) * space.size() / space.points[0]
        };
        let is_hidden = |&&i: &&usize| {
            let at = (cells[i].1 + shift) % space.size();
            !held[i] && !space.mask[at] && !seen.contains(&(lender, at))
        };
        let these =
            by_frame.get(&frame).into_iter().flatten().filter(is_hidden).copied().collect_vec();
        // No one frame should have all the say.
        let most = (cells.len() / 12).max(2 * cells.len() / (3 * by_frame.len()));
        if count < cells.len() / 7
            && (these.len() <= most
                || count == 0 && attempt >= 2 * frames && 2 * these.len() < cells.len())
        {
            count += these.len();
            these.into_iter().for_each(|i| held[i] = true);
        }
    }
    held
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gaps {
    Stations,
    Patches,
    Points,
}

impl Gaps {
    fn of(space: &Space, run: &Run, readings: &[&Reading]) -> Self {
        let cells: HashSet<_> = cells(space, run, readings).into_iter().collect();
        let fields = readings.iter().map(|own| own.field).unique().count();
        let stations = readings.iter().map(|own| station(own)).unique().count();
        let density = cells.len() as f64 / (run.times.len() * space.open_points() * fields) as f64;
        let has_neighbour = |&&(frame, at): &&(usize, usize)| {
            space.beside(at, 0, 1).is_some_and(|own| cells.contains(&(frame, own)))
        };
        let clumping = cells.iter().filter(has_neighbour).count() as f64 / cells.len() as f64;
        if clumping > density + 0.4 * (1.0 - density) {
            Self::Patches
        } else if stations > 1
            && 2 * stations < space.open_points()
            && cells.len() as f64 >= 2.5 * (stations * fields) as f64
        {
            Self::Stations
        } else {
            Self::Points
        }
    }
}

/// The fold of `run` that holds out this `part`.
fn fold(space: &Space, run: &Run, part: usize, effort: &Effort) -> (Run, Gaps) {
    // A field that has no gaps needs no predicting.
    let counts = run.readings.iter().counts_by(|own| own.field);
    let has_gaps = |field: &usize| 100 * counts[field] < 99 * run.times.len() * space.open_points();
    let is_open = |own: &&Reading| has_gaps(&own.field) || !counts.keys().any(has_gaps);
    let (open, fixed): (Vec<_>, Vec<_>) = run.readings.iter().partition(is_open);
    let mut gaps = Gaps::of(space, run, &open);
    let mut held = match gaps {
        Gaps::Patches => patches(space, run, &open, &mut effort.random(1 + part)),
        _ => Vec::new(),
    };
    if !held.contains(&true) {
        gaps = if gaps == Gaps::Stations { gaps } else { Gaps::Points };
        // The fields and replicates at one place and time go together.
        let group = |own: &Reading| {
            (station(own), if gaps == Gaps::Points { own.time.to_bits() } else { 0 })
        };
        let mut groups = open.iter().map(|own| group(own)).unique().collect_vec();
        groups.shuffle(&mut effort.random(0));
        let chosen: HashSet<_> =
            groups.iter().skip(part).step_by(PARTS).filter(|_| groups.len() > 1).collect();
        held = open.iter().map(|own| chosen.contains(&group(own))).collect();
    }
    let side = |is_held: bool| {
        open.iter().zip(&held).filter(move |(_, own)| **own == is_held).map(|(own, _)| **own)
    };
    let readings = side(false).chain(fixed.into_iter().copied()).collect();
    (Run { readings, held_out: side(true).collect(), ..run.clone() }, gaps)
}

/// Runs with some readings held out, and how many independent tests those are.
pub(super) struct Folds {
    pub runs: Vec<Run>,
    pub gaps: Gaps,
    pub independent: f64,
}

impl Folds {
    pub fn new(space: &Space, runs: &[Run], effort: &Effort) -> Self {
        let runs = runs.iter().filter(|run| !run.readings.is_empty()).collect_vec();
        let mut order = (0..runs.len()).collect_vec();
        order.shuffle(&mut effort.random(0));
        let (mut folds, mut held) =
            (Self { runs: Vec::new(), gaps: Gaps::Points, independent: 0.0 }, 0);
        for (part, index) in (0..PARTS).cartesian_product(order) {
            let (count, values) =
                (folds.runs.len(), (folds.runs.len() + 1) * runs[index].times.len() * space.size());
            let wants_more = held < ENOUGH[0]
                || (folds.gaps != Gaps::Points && folds.independent < ENOUGH[1] as f64);
            let is_cheap = values <= VALUES[1]
                && (count < 4 || count * runs[index].readings.len() < MOST_READINGS);
            let is_welcome = if wants_more {
                is_cheap
            } else {
                count < runs.len().min(16) && values <= VALUES[0]
            };
            if count > 0 && (count == MOST_FOLDS || !is_welcome) {
                break;
            }
            let (run, gaps) = fold(space, runs[index], part, &effort.part(index));
            if !run.held_out.is_empty() {
                let own = run.held_out.len() as f64;
                folds.independent += match gaps {
                    Gaps::Points => own,
                    Gaps::Stations => {
                        2.0 * run.held_out.iter().map(station).unique().count() as f64
                    }
                    Gaps::Patches => 2.0 * own.sqrt(),
                };
                (held, folds.gaps) = (held + run.held_out.len(), gaps);
                folds.runs.push(run);
            }
        }
        // With too few readings to spare any, there is still something to time.
        if folds.runs.is_empty() {
            folds.runs.push(runs[0].clone());
        }
        folds
    }
}
