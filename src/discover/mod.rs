//! Finds the equation behind complete trajectories.
//!
//! The weak form goes first: it needs no solver and is robust to noise. If it leaves more than noise,
//! the frames are too far apart for it or no equation holds exactly, and a search through the solver
//! takes over from its answer.

mod assess;
mod atoms;
mod boundary;
mod evidence;
mod fit;
mod integral;
mod intervals;
mod library;
mod noise;
mod paper;
mod regression;
mod report;
mod search;
mod weak;

use anyhow::{Result, ensure};

use crate::data::{Dataset, LazyDataset};
use crate::gpu::Gpu;
use crate::pde::{Boundary, Law, Units};
use crate::progress::Progress;
use intervals::Intervals;
pub use paper::{PaperRecipe, Ramp, Start};
pub use report::{Discovery, Rival};
use weak::{WeakFit, WeakForm};

/// Trajectories beyond this many values would add time and little else.
const MOST_VALUES: usize = 6 << 20;
/// What one use of the solver may cost, in steps times values.
const SOLVER_BUDGET: usize = 200_000_000;
/// The most times that the quadrature is corrected.
const CORRECTIONS: usize = 3;

/// How to discover.
#[derive(Clone, Debug, Default)]
pub struct DiscoverOptions {
    /// The most factors in a term: 3 by default.
    pub degree: Option<usize>,
    /// The highest derivative: by default 4 on a line and 2 in a plane.
    pub derivatives: Option<usize>,
    /// More terms for the library, such as `sin(u)` or `x*u_x`.
    pub terms: Vec<String>,
    /// Whether those are the whole library.
    pub only_terms: bool,
    /// The boundary of every axis. By default it is chosen from the data.
    pub boundary: Option<Boundary>,
    /// Follows the paper, with these hyperparameters, in place of the default search.
    pub paper: Option<PaperRecipe>,
    /// Seeds the choice of intervals.
    pub seed: u64,
}

/// Reads as much of the start of a `history` as [`discover`] can make use of.
pub fn sample_of(history: &LazyDataset<'_>) -> Result<Dataset> {
    // One long trajectory, or a masked one, needs more than the usual share.
    history.head(4 * MOST_VALUES).load()
}

/// Finds a sparse equation for `data`. Of a masked history it uses the largest box without a gap.
pub fn discover(
    gpu: &Gpu,
    data: &Dataset,
    options: &DiscoverOptions,
    progress: &dyn Progress,
) -> Result<Discovery> {
    data.check_complete()?;
    Law::check_names(&data.fields)?;
    let unmasked = data.unmasked_box();
    let data = unmasked.as_ref().unwrap_or(data);
    ensure!(
        data.grid.points().iter().all(|&points| points >= 8),
        "each axis needs at least 8 points in a row"
    );
    let samples = (MOST_VALUES / data.trajectory(0).len()).clamp(1, data.samples());
    let units = Units::of(data);
    let working = units.dataset(&data.subset(0..samples));
    let noise = noise::noise_levels(&working);
    let mut library = library::library(data, options)?;
    boundary::guess(&mut library, &working, &noise, options.boundary);
    if let Some(recipe) = &options.paper {
        return paper::discover(gpu, data, &library, recipe, options.seed, progress);
    }
    let library = Law { coefficients: library.coefficients.clone(), ..units.law(&library) };
    let job = Job { gpu, data: &working, library: &library, noise: &noise, options, progress };
    let discovery = job.run()?;
    progress.update("discovering", 1.0);
    Ok(Discovery { noise, ..discovery }.leave(&units))
}

/// A discovery in working units.
struct Job<'a> {
    gpu: &'a Gpu,
    data: &'a Dataset,
    library: &'a Law,
    noise: &'a [f64],
    options: &'a DiscoverOptions,
    progress: &'a dyn Progress,
}

impl Job<'_> {
    fn run(&self) -> Result<Discovery> {
        let (training, held_out) = intervals::split(self.data, self.options.seed);
        let Some(form) = WeakForm::new(&training, self.library, self.noise, self.options.seed)
        else {
            return search::discover(self, self.library.pruned());
        };
        let (fit, cost) = self.fit_weakly(form, &held_out)?;
        let is_stiff = cost > search::MOST_STEPS * self.data.frame(0, 0).len();
        if !fit.is_settled() && !is_stiff {
            return search::discover(self, fit.law);
        }
        let held_out = self.intervals(&held_out, cost);
        let error = held_out.error_of(&fit.law)?.0 / held_out.no_change_error();
        let unexplained = if fit.leaves_only_noise() { 0.0 } else { fit.unexplained() };
        let mut discovery = Discovery::new(fit.law.clone(), error, unexplained);
        discovery.weigh(self.library, &fit.into_evidence());
        Ok(discovery)
    }

    /// As many of the `listed` intervals as a twentieth of the budget allows, at `cost` each.
    fn intervals(&self, listed: &[(usize, usize)], cost: usize) -> Intervals {
        let count = (SOLVER_BUDGET / 20 / cost.max(1)).clamp(1, listed.len().min(128));
        Intervals::new(self.gpu, self.data, &listed[..count])
    }

    /// The weak form's equation with its boundary, and the cost of simulating one interval with it.
    fn fit_weakly(
        &self,
        mut form: WeakForm<'_>,
        held_out: &[(usize, usize)],
    ) -> Result<(WeakFit, usize)> {
        let report = |round: usize| {
            move |done: f64| self.progress.update("discovering", 0.2 * (round as f64 + done))
        };
        let mut fit = form.fit(&report(0));
        let steps = self.intervals(held_out, SOLVER_BUDGET).error_of(&fit.law)?.1;
        let cost = steps * self.data.frame(0, 0).len();
        let mut edges = self.library.clone();
        for round in 1..=CORRECTIONS {
            if fit.unexplained() > 0.5 || cost > SOLVER_BUDGET / 20 {
                break;
            }
            if round == 1 && self.options.boundary.is_none() {
                let all = intervals::shuffled(self.data, self.options.seed);
                edges = boundary::choose(fit.law.clone(), &self.intervals(&all, cost))?;
                fit.law = edges.clone();
            }
            if fit.is_exact() || cost * form.frames() > 2 * SOLVER_BUDGET {
                break;
            }
            form.correct_quadrature(self.gpu, &fit.law)?;
            let before = std::mem::replace(&mut fit, form.fit(&report(round))).law;
            (fit.law.boundary, fit.law.repeated_end) = (edges.boundary, edges.repeated_end);
            if (&before.terms, before.accuracy) == (&fit.law.terms, fit.law.accuracy) {
                break;
            }
        }
        Ok((fit, cost))
    }
}
