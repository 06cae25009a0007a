//! Finds the equation behind complete trajectories, by simulating from each frame to the next.

mod boundary;
mod fit;
mod integral;
mod intervals;
mod library;
mod paper;
mod regression;
mod search;

use anyhow::{Result, ensure};

use crate::data::Dataset;
use crate::gpu::Gpu;
use crate::pde::{Boundaries, Boundary, Law, Units};
use crate::progress::Progress;
use fit::Fitter;
use intervals::Intervals;
pub use paper::{PaperRecipe, Ramp, Start};
use search::Search;

/// The values that the search fits to, and as many again that it judges on.
const SEARCH_VALUES: usize = 12_000;
/// The search uses fewer of them if they would take more than this many steps in all.
const SEARCH_STEPS: usize = 400_000;
/// The last fit uses this many times as many intervals.
const POLISH_FACTOR: usize = 8;
/// An equation that leaves more than this share of a trivial forecast's error explains nothing.
const USELESS: f64 = 0.8;
const ROUGH: f64 = 0.02;

/// How to discover.
#[derive(Clone, Debug, Default)]
pub struct DiscoverOptions {
    /// The most factors in a term: 3 by default.
    pub degree: Option<usize>,
    /// The highest derivative: by default 3 on a line and 2 in a plane.
    pub derivatives: Option<usize>,
    /// The library, in place of the one that the two options above describe.
    pub terms: Vec<String>,
    /// The boundary of every axis. By default it is chosen from the data.
    pub boundary: Option<Boundary>,
    /// Follows the paper, with these hyperparameters, in place of the default search.
    pub paper: Option<PaperRecipe>,
    /// Seeds the choice of intervals.
    pub seed: u64,
}

/// What [`discover`] returns.
#[derive(Clone, Debug)]
pub struct Discovery {
    /// The equation, in the data's units.
    pub law: Law,
    /// Its look-ahead error on held-out frames, as a share of that of forecasting no change.
    pub relative_error: f64,
    /// Whether it forecasts clearly better than both no change and each field's mean do.
    pub explains_the_data: bool,
}

impl Discovery {
    fn new(law: Law, error: f64, held_out: &Intervals) -> Self {
        let no_change = held_out.no_change_error();
        let explains_the_data = error < USELESS * no_change.min(held_out.mean_forecast_error());
        Self { law, relative_error: error / no_change, explains_the_data }
    }
}

impl std::fmt::Display for Discovery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Law { boundary, accuracy, .. } = self.law;
        writeln!(f, "{}", self.law)?;
        writeln!(f, "boundary {boundary}, differences of order {accuracy}")?;
        write!(
            f,
            "held-out look-ahead error: {:.1e} of the change between frames",
            self.relative_error
        )?;
        if self.relative_error > ROUGH {
            write!(f, ", so the equation holds only roughly")?;
        }
        Ok(())
    }
}

/// Finds a sparse equation for `data`.
pub fn discover(
    gpu: &Gpu,
    data: &Dataset,
    options: &DiscoverOptions,
    progress: &dyn Progress,
) -> Result<Discovery> {
    data.check_complete()?;
    Law::check_names(&data.fields)?;
    ensure!(
        data.grid.points().iter().all(|&points| points >= 8),
        "each axis needs at least 8 points"
    );
    let describes_library =
        !options.terms.is_empty() || options.degree.or(options.derivatives).is_some();
    let named = match &options.paper {
        Some(recipe) if !describes_library => &recipe.terms,
        _ => &options.terms,
    };
    let terms = library::library(data, options, named)?;
    let library = Law {
        fields: data.fields.clone(),
        coefficients: vec![0.0; terms.len()],
        terms,
        boundary: options
            .boundary
            .map_or_else(|| boundary::guess_boundaries(data), Boundaries::All),
        accuracy: 2,
    };
    match &options.paper {
        Some(recipe) => paper::discover(gpu, data, &library, recipe, options.seed, progress),
        None => search(gpu, data, library, options, progress),
    }
}

fn search(
    gpu: &Gpu,
    data: &Dataset,
    library: Law,
    options: &DiscoverOptions,
    progress: &dyn Progress,
) -> Result<Discovery> {
    let units = Units::of(data);
    let all = intervals::shuffled(data, options.seed);
    let frame_size = data.frame(0, 0).len();
    // Held-out intervals come from the end of the list. A single one has to serve for both.
    let with_intervals = |count: usize| {
        let count = count.clamp(4, 128).min(all.len() / 2).max(1);
        Search {
            library: library.clone(),
            training: Intervals::new(gpu, data, &units, &all[..count]),
            held_out: Intervals::new(gpu, data, &units, &all[all.len() - count..]),
            boundary_is_given: options.boundary.is_some(),
            progress,
        }
    };
    let mut search = with_intervals(SEARCH_VALUES / frame_size);
    let mut best = search.nothing();
    if best.error == 0.0 {
        return Ok(Discovery::new(best.law, 0.0, &search.held_out));
    }

    // The first regression shows how stiff the equation is, and so what the search can afford.
    let fitter = search.regress(&mut best)?;
    let solver = fitter.solver(&best.coefficients_in(fitter.terms()));
    let steps = solver.solve(&search.training.states, &search.training.times)?.steps * frame_size;
    if steps > SEARCH_STEPS {
        search = with_intervals(search.training.times.len() * SEARCH_STEPS / steps);
        best.error = search.held_out.error(&solver)?;
    }
    let mut best = search.run(best)?;

    if !best.law.terms.is_empty() {
        let count = search.training.times.len();
        let more = Intervals::new(
            gpu,
            data,
            &units,
            &all[..(POLISH_FACTOR * count).min(all.len() - count).max(1)],
        );
        let fitter = Fitter::new(&best.law, &more)?;
        best.law.coefficients = fitter.refine(best.law.coefficients, &more, 4)?;
        best.error = search.held_out.error(&fitter.solver(&best.law.coefficients))?;
    }
    Ok(Discovery::new(units.inverse().law(&best.law), best.error, &search.held_out))
}
