//! Whether a grid resolves a solution, and what is done if it does not.
//!
//! A resolved field has next to nothing in the grid's shortest waves. One that has is solved again on
//! finer grids. If none of those will do and the field is carried, it has fronts, which the limited
//! scheme takes. What is left fails.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{ArrayD, ArrayView1, Axis, Zip, s};

use super::attempt::{Run, Simulator};
use crate::data::Grid;
use crate::pde::{Boundary, Law, Outcome, Refinement, Scheme};

/// The share of a field's variation that may be in the shortest waves: for it to be resolved, for it
/// to be kept with a doubt, and for a stated scheme to raise none.
const ROUGHNESS: [f64; 3] = [1e-4, 3e-3, 1e-2];
/// The most that a solution may change on a finer grid: to be resolved, to be kept with a doubt, and
/// if it has fronts.
const CHANGE: [f64; 3] = [5e-4, 1e-2, 0.15];
/// The finest refinement on one, two and three axes, and the most points that it may have.
const FINEST: [usize; 3] = [16, 4, 2];
const MOST_POINTS: usize = 1 << 21;
/// No grid after the first finer one may be expected to take more steps times points than this.
const MOST_WORK: f64 = 3e8;
/// The second differences in the filter that picks out the shortest waves, for differences and for
/// Fourier derivatives, which resolve shorter ones.
const SHARPNESS: [usize; 2] = [4, 14];

/// For each field, the largest root mean square that its shortest waves have had in a frame.
#[derive(Clone)]
pub(super) struct Roughness(Vec<f64>);

/// What is left of the mean square of `field` by so many second differences over four, along the axis
/// where that is most. Points near an end or a NaN have no say.
fn short_waves(law: &Law, field: &ArrayD<f64>, sharpness: usize) -> f64 {
    let along = |axis: usize| {
        let (is_periodic, points) = (
            law.boundary.along(axis) == Boundary::Periodic,
            field.len_of(Axis(axis)) - usize::from(law.repeats_end(axis)),
        );
        let count = if is_periodic { sharpness } else { sharpness.min((points - 1) / 2) };
        let (mut sum, mut line) = (0.0, Vec::new());
        Zip::from(field.lanes(Axis(axis))).for_each(|lane| {
            line.clear();
            line.extend(
                lane.iter()
                    .take(points)
                    .cycle()
                    .take(points + if is_periodic { 2 * count } else { 0 }),
            );
            for done in 1..=count {
                (0..line.len() - 2 * done).for_each(|at| {
                    line[at] = 0.25 * (line[at] + line[at + 2]) - 0.5 * line[at + 1]
                });
            }
            sum += line[..line.len() - 2 * count]
                .iter()
                .filter(|own: &&f64| count > 0 && !own.is_nan())
                .map(|own| own * own)
                .sum::<f64>();
        });
        sum / field.len() as f64
    };
    (0..field.ndim()).map(along).fold(0.0, f64::max)
}

fn field_of(grid: &Grid, masked: &[bool], state: &[f64], field: usize) -> ArrayD<f64> {
    let fields = state.len() / grid.points().iter().product::<usize>();
    let values = state[field..]
        .iter()
        .step_by(fields)
        .enumerate()
        .map(|(at, &own)| if masked.get(at) == Some(&true) { f64::NAN } else { own });
    ArrayD::from_shape_vec(grid.points(), values.collect()).expect("the state is whole")
}

impl Roughness {
    pub fn new(fields: usize) -> Self {
        Self(vec![0.0; fields])
    }

    pub fn add(
        &mut self,
        law: &Law,
        grid: &Grid,
        masked: &[bool],
        state: &[f64],
        is_spectral: bool,
    ) {
        let sharpness = SHARPNESS[usize::from(is_spectral && law.scheme != Scheme::Central)];
        for (field, most) in
            self.0.iter_mut().enumerate().filter(|own| law.rate_of(own.0).is_none())
        {
            *most =
                most.max(short_waves(law, &field_of(grid, masked, state, field), sharpness).sqrt());
        }
    }
}

/// The best that is known of one trajectory.
struct Candidate {
    sample: usize,
    run: Run,
    /// How much it differs from the attempt before.
    change: f64,
    is_settled: bool,
    /// Whether it is known to have fronts that no grid will resolve.
    has_fronts: bool,
    /// The work that the next finer grid would take, if it grows as it did.
    next_work: f64,
}

impl Candidate {
    /// Whether another attempt may improve on it.
    fn is_open(&self) -> bool {
        !self.is_settled && self.run.outcome != Outcome::OutOfSteps
    }
}

impl Simulator<'_> {
    /// Each field's standard deviation over a run. One that is small beside what drives it is held to
    /// that scale, and one that is only its rounding to none.
    fn scales(&self, run: &Run) -> Vec<f64> {
        let Simulator { start, .. } = self;
        let fields = start.law.fields.len();
        let moments = (0..fields)
            .map(|own| ArrayView1::from(&run.frames).slice_move(s![own..;fields]))
            .map(|own| (own.mean().unwrap_or(0.0), own.std(0.0)));
        let (moments, grid) = (moments.collect_vec(), &start.data.grid);
        let sizes = crate::pde::sizes::Sizes::new(&start.law, grid, &moments);
        let span = grid.times[grid.times.len() - 1] - grid.times[0];
        let floor = |field: usize| 1e-5 * span * sizes.forcing(&start.law, grid, field);
        moments
            .iter()
            .enumerate()
            .map(|(field, &(mean, spread))| match floor(field) {
                floor if spread < 0.03 * floor => f64::INFINITY,
                floor => spread.max(floor).max(1e-9 * mean.abs()).max(1e-300),
            })
            .collect()
    }

    fn roughness(&self, run: &Run) -> f64 {
        izip!(&run.roughness.0, self.scales(run))
            .map(|(own, scale)| own / scale)
            .fold(0.0, f64::max)
    }

    /// The largest relative difference of any field between two runs that both finished.
    fn change(&self, run: &Run, other: &Run) -> f64 {
        if run.outcome != Outcome::Finished || other.outcome != Outcome::Finished {
            return f64::INFINITY;
        }
        let (scales, law) = (self.scales(run), &self.start.law);
        let of_field = |field: usize| {
            let gaps = izip!(&run.frames, &other.frames)
                .skip(field)
                .step_by(scales.len())
                .map(|(a, b)| (a - b).powi(2));
            (gaps.sum::<f64>() * scales.len() as f64 / run.frames.len() as f64).sqrt()
                / scales[field]
        };
        (0..scales.len())
            .filter(|&own| law.rate_of(own).is_none())
            .map(of_field)
            .fold(0.0, f64::max)
    }

    /// Whether a sample's first state, maps or inputs jump, so that a smooth interpolation would ring.
    fn has_jumps(&self, sample: usize) -> bool {
        let (start, law) = (self.start, &self.start.law);
        let symbols = (law.fields.len()..law.names().len())
            .map(|own| start.argument(sample, crate::pde::Argument::Variable(own)).1);
        let frames = symbols.flat_map(|own| {
            own.chunks_exact(start.points()).step_by(2).map(<[f64]>::to_vec).collect_vec()
        });
        (0..law.fields.len()).map(|own| start.first(sample, own)).chain(frames).any(|values| {
            let field = field_of(&start.data.grid, &start.masked, &values, 0);
            // At a jump the filters keep about as much however sharp they are.
            let [blunt, sharp] = [1, 4].map(|own| short_waves(law, &field, own));
            sharp > 0.2 * blunt && sharp.sqrt() > ROUGHNESS[1] * ArrayView1::from(&values).std(0.0)
        })
    }

    /// The factors by which the grid may be refined. Walls stay in place only under odd ones.
    fn factors(&self) -> Vec<usize> {
        let (start, axes) = (self.start, self.start.data.grid.space.len());
        let base = if start.masked.is_empty() { 2 } else { 3 };
        let all = std::iter::successors(Some(base), |own: &usize| Some(own * base));
        all.take_while(|own| {
            *own <= FINEST[axes - 1].max(base)
                && own.pow(axes as u32) * start.points() <= MOST_POINTS
        })
        .collect()
    }

    /// Solves the `open` candidates again, and keeps what comes of it.
    fn retry(
        &self,
        open: &mut [&mut Candidate],
        scheme: Scheme,
        factor: usize,
        is_smooth: bool,
    ) -> Result<()> {
        let (law, grid) = (&self.start.law, &self.start.data.grid);
        let refinement = (factor > 1).then(|| Refinement::new(law, grid, factor as f64, is_smooth));
        let runs = self.attempt(
            &open.iter().map(|own| own.sample).collect_vec(),
            scheme,
            refinement.as_ref(),
        )?;
        for (own, run) in izip!(open, runs) {
            // An attempt that blew up early says nothing of the growth.
            let is_whole = own.run.outcome == Outcome::Finished;
            own.next_work = run.work * if is_whole { run.work / own.run.work } else { 4.0 };
            (own.change, own.run) = (self.change(&run, &own.run), run);
        }
        Ok(())
    }

    /// Each of `samples`, and what is in doubt about them.
    pub fn resolve(&self, samples: Vec<usize>) -> Result<(Vec<Run>, Vec<String>)> {
        let (law, grid, mut doubts) = (&self.start.law, &self.start.data.grid, Vec::new());
        if law.is_local() {
            return Ok((self.attempt(&samples, Scheme::Central, None)?, doubts));
        }
        let first = (Refinement::is_needed(law, grid) && self.start.masked.is_empty())
            .then(|| Refinement::new(law, grid, 1.0, true));
        let runs = self.attempt(&samples, law.scheme, first.as_ref())?;
        if matches!(law.scheme, Scheme::Central | Scheme::Limited) {
            let count = runs
                .iter()
                .filter(|own| law.scheme == Scheme::Central && self.roughness(own) > ROUGHNESS[2])
                .count();
            doubts.extend((count > 0).then(|| {
                format!("the grid does not resolve {count} of the trajectories, so they solve the stated differences but not the equation; refine the grid, or leave out accuracy")
            }));
            return Ok((runs, doubts));
        }
        let is_carried = law.has_advection(grid.space.len());
        // A front can blow up between two smooth frames.
        let is_resolved = |run: &Run| {
            self.roughness(run) <= ROUGHNESS[0] && (run.outcome == Outcome::Finished || !is_carried)
        };
        let candidate = |(sample, run)| Candidate {
            sample,
            is_settled: is_resolved(&run),
            has_fronts: false,
            next_work: 0.0,
            run,
            change: f64::INFINITY,
        };
        let mut all = izip!(samples, runs).map(candidate).collect_vec();
        let is_smooth = !all.iter().any(|own| !own.is_settled && self.has_jumps(own.sample));
        let may_limit = is_carried && law.scheme == Scheme::Best;
        let keeps_fronts = may_limit && law.is_inviscid(grid.space.len());
        for own in all.iter_mut().filter(|own| keeps_fronts && !own.is_settled) {
            own.has_fronts = self.has_jumps(own.sample);
        }
        let factors = self.factors();
        for &factor in &factors {
            let mut open = all
                .iter_mut()
                .filter(|own| own.is_open() && !own.has_fronts && own.next_work < MOST_WORK)
                .collect_vec();
            if open.is_empty() {
                break;
            }
            self.progress.note(&format!("the grid does not resolve {} of the trajectories; solving on one {factor} times as fine", open.len()));
            let before = open.iter().map(|own| self.roughness(&own.run)).collect_vec();
            self.retry(&mut open, law.scheme, factor, is_smooth)?;
            for (own, before) in izip!(open, before) {
                own.is_settled = is_resolved(&own.run)
                    || (own.change <= CHANGE[0] && (is_smooth || !is_carried));
                // A shock is about as rough on any grid.
                own.has_fronts = keeps_fronts && self.roughness(&own.run) > 0.5 * before;
            }
        }

        let is_fair = |own: &Candidate| {
            self.roughness(&own.run) <= ROUGHNESS[1] || (own.change <= CHANGE[1] && !is_carried)
        };
        let open = all.iter_mut().filter(|own| own.is_open());
        let (fair, mut fronts): (Vec<_>, Vec<_>) = open.partition(|own| {
            own.run.outcome == Outcome::Finished && !own.has_fronts && is_fair(own)
        });
        doubts.extend((!fair.is_empty()).then(|| {
            let change = fair.iter().map(|own| own.change).fold(0.0, f64::max);
            let measured =
                format!("; the last refinement changed them by up to {change:.0e} of their spread");
            let measured = if change.is_finite() { &measured } else { "" };
            format!("{} of the trajectories are barely resolved{measured}", fair.len())
        }));
        let is_limited = may_limit && !fronts.is_empty();
        if is_limited {
            self.progress.note(&format!(
                "{} of the trajectories have fronts; solving with limited fluxes",
                fronts.len()
            ));
            for &factor in [&[1], &factors[..factors.len().min(3)]].concat().iter().tail(2) {
                self.retry(&mut fronts, Scheme::Limited, factor, false)?;
            }
        }
        let (kept, lost): (Vec<_>, Vec<_>) = fronts
            .into_iter()
            .filter(|own| own.run.outcome == Outcome::Finished)
            .partition(|own| is_limited && (own.change <= CHANGE[2] || factors.is_empty()));
        doubts.extend((!kept.is_empty()).then(|| format!("{} of the trajectories have fronts thinner than a cell, whose shape is not resolved", kept.len())));
        for own in lost {
            own.run.outcome = Outcome::Unresolved;
            own.run.frames.truncate(self.start.points() * law.fields.len());
        }
        Ok((all.into_iter().map(|own| own.run).collect(), doubts))
    }
}
