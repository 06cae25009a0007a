//! Finds the equation behind complete trajectories.
//!
//! The weak form goes first: it needs no solver and is robust to noise. If it leaves more than noise,
//! the frames are too far apart for it or no equation holds exactly, and a search through the solver
//! takes over from its answer.

mod assess;
mod atoms;
mod boundary;
mod deadline;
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
use deadline::{Deadline, in_time};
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
    /// Stops after about this long with the best equation so far. A discovery that ends sooner is
    /// the same as without it.
    pub seconds: Option<f64>,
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
    ensure!(data.grid.space.len() < 3, "equations are sought on one or two axes of space only");
    let deadline = Deadline::after(options.seconds);
    data.check_complete()?;
    Law::check_names(&data.fields)?;
    ensure!(
        options.boundary != Some(Boundary::Open),
        "open ends cannot be discovered; leave out --boundary"
    );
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
        return paper::discover(gpu, data, &library, recipe, options.seed, deadline, progress);
    }
    let library = Law { coefficients: library.coefficients.clone(), ..units.law(&library) };
    let job =
        Job { gpu, data: &working, library: &library, noise: &noise, options, deadline, progress };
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
    deadline: Deadline,
    progress: &'a dyn Progress,
}

impl Job<'_> {
    fn run(&self) -> Result<Discovery> {
        let Self { library, noise, deadline, options: &DiscoverOptions { seed, .. }, .. } = *self;
        let (training, held_out) = intervals::split(self.data, seed);
        let Some(form) = WeakForm::new(&training, library, noise, seed, deadline) else {
            return search::discover(self, library.pruned());
        };
        let Some(mut fit) = form.fit(&self.reporter(0))? else {
            return Ok(Discovery::too_late(library));
        };
        let Some(cost) = in_time(self.correct(form, &mut fit, &held_out))? else {
            return Ok(self.report(&fit, None));
        };
        let is_stiff = cost > search::MOST_STEPS * self.data.frame(0, 0).len();
        if !fit.is_settled() && !is_stiff {
            let found = search::discover(self, fit.law.clone())?;
            // The search begins with narrow stencils, and takes a while to catch up.
            let is_behind = found.is_cut_short && fit.unexplained() < found.unexplained;
            return Ok(if is_behind { self.report(&fit, None) } else { found });
        }
        let held_out = self.intervals(&held_out, cost);
        let error = in_time(held_out.error_of(&fit.law))?;
        Ok(self.report(&fit, error.map(|(error, _)| error / held_out.no_change_error())))
    }

    /// The report on the weak form's equation. It is cut short if it has no look-ahead `error`.
    fn report(&self, fit: &WeakFit, error: Option<f64>) -> Discovery {
        let unexplained = if fit.leaves_only_noise() { 0.0 } else { fit.unexplained() };
        let mut discovery = Discovery::new(fit.law.clone(), error.unwrap_or(f64::NAN), unexplained);
        discovery.weigh(self.library, fit.evidence());
        Discovery { is_cut_short: error.is_none(), ..discovery }
    }

    fn reporter(&self, round: usize) -> impl Fn(f64) {
        move |done| self.progress.update("discovering", 0.2 * (round as f64 + done))
    }

    /// As many of the `listed` intervals as a twentieth of the budget allows, at `cost` each.
    fn intervals(&self, listed: &[(usize, usize)], cost: usize) -> Intervals {
        let count = (SOLVER_BUDGET / 20 / cost.max(1)).clamp(1, listed.len().min(128));
        Intervals::new(self.gpu, self.data, &listed[..count], self.deadline)
    }

    /// Gives the weak form's `fit` its boundary and corrects its quadrature. Returns the cost of
    /// simulating one interval with it.
    fn correct(
        &self,
        mut form: WeakForm<'_>,
        fit: &mut WeakFit,
        held_out: &[(usize, usize)],
    ) -> Result<usize> {
        self.deadline.check()?;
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
            let next = form.fit(&self.reporter(round))?;
            // One that had no time for every order of differences is no improvement.
            self.deadline.check()?;
            let before = std::mem::replace(fit, next.expect("one order fits the grid")).law;
            (fit.law.boundary, fit.law.repeated_end) = (edges.boundary, edges.repeated_end);
            if (&before.terms, before.accuracy) == (&fit.law.terms, fit.law.accuracy) {
                break;
            }
        }
        Ok(cost)
    }
}
