//! The command that finds an equation.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, ValueEnum};
use fieldwright::Recipe;
use fieldwright::discover::{DiscoverOptions, discover, sample_of};
use fieldwright::pde::Law;
use indexmap::IndexMap;
use serde_json::json;

use super::Report;
use super::context::Context;
use super::layout::Reading;
use super::values::positive;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Method {
    /// The weak form, and a search through the solver where that does not settle it
    Auto,
    /// Adam with an L1 penalty and thresholding, as --recipe says
    Paper,
}

#[derive(Args)]
pub struct Discover {
    data: PathBuf,
    /// The equation file to write (.toml)
    #[arg(short, long, value_name = "LAW")]
    output: PathBuf,
    /// [default: auto, or paper with a --recipe that has a discover table]
    #[arg(long)]
    method: Option<Method>,
    /// The most factors in a term [default: 3]
    #[arg(long, value_name = "D")]
    degree: Option<usize>,
    /// The highest derivative [default: 4, or 2 on a plane]
    #[arg(long, value_name = "K")]
    derivatives: Option<usize>,
    /// More terms to consider, as in "sin(u),x*u_x,u^4"
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    terms: Vec<String>,
    /// Consider only the --terms
    #[arg(long, requires = "terms", conflicts_with_all = ["degree", "derivatives"])]
    only: bool,
    /// Stop after about this long, with the best equation so far [default: no limit]
    #[arg(long, value_name = "M", value_parser = positive)]
    minutes: Option<f64>,
    #[command(flatten)]
    reading: Reading,
}

impl Discover {
    pub fn run(self, context: &Context) -> Result<Report> {
        let start = Instant::now();
        context.check_output(&self.output, [&self.data])?;
        let data = sample_of(&self.reading.history(&self.data, context)?)?;
        let paper = match (self.method, context.recipe()?.discover) {
            (Some(Method::Auto), _) => None,
            (Some(Method::Paper), None) => Some(Recipe::paper_discovery(&data)),
            (_, recipe) => recipe,
        };
        let Self { degree, derivatives, terms, .. } = self;
        let options = DiscoverOptions {
            degree,
            derivatives,
            terms,
            only_terms: self.only,
            boundary: self.reading.boundary,
            paper,
            seed: context.seed(),
            seconds: self.minutes.map(|minutes| 60.0 * minutes - start.elapsed().as_secs_f64()),
        };
        let discovery = discover(context.gpu()?, &data, &options, context.progress())
            .with_context(|| format!("cannot learn from {}", self.data.display()))?;
        ensure!(
            discovery.explains_the_data() || !discovery.is_cut_short,
            "the time ran out before any equation explained {}; allow more --minutes",
            self.data.display()
        );
        ensure!(
            discovery.explains_the_data(),
            "no equation explains this data: none that was tried accounts for most of how {} \
             changes. Try other --terms, or frames closer in time",
            self.data.display()
        );
        let law = &discovery.law;
        law.save(&self.output)?;
        let json = json!({
            "terms": law.named_terms(),
            "boundary": law.boundary,
            "accuracy": law.accuracy,
            "repeated_end": law.repeated_end[..2],
            "errors": Law { coefficients: discovery.errors.clone(), ..law.clone() }.named_terms(),
            "noise": IndexMap::<_, _>::from_iter(law.fields.iter().zip(&discovery.noise)),
            "relative_error": discovery.relative_error,
            "unexplained": discovery.unexplained,
            "rivals": discovery.rivals,
            "cut_short": discovery.is_cut_short,
        });
        Ok(Report::new(format!("{discovery}\nwrote {}", self.output.display()), json))
    }
}
