//! SimDiffPDE's experiments, with its published figures.

use std::path::Path;

use super::{Run, Source, Study};
use crate::data::Benchmark;
use crate::diffusion::Loss;
use crate::pde::Problem;
use crate::surrogate::{Changes, Method, Size};

/// One of the paper's experiments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// A column of its Table 2.
    Benchmark(Benchmark),
    /// The noise, the loss and the ensemble: its Tables 4 and 6 to 8, and Figure 5.
    Ablations,
    /// Its Table 3.
    Viscosity,
    /// Its Table 11.
    Resolution,
    /// Its Figure 6, right.
    TrainingSize,
}

/// Small enough for two processor cores, and solved on a grid to match.
fn small_darcy(points: usize) -> Problem {
    Problem::darcy(points).solved_on(5 * points)
}

fn small_vorticity(viscosity: f64) -> Problem {
    Problem::vorticity(16, viscosity).solved_on(64)
}

impl Topic {
    /// Each experiment, under its name.
    pub const ALL: [(&str, Self); 10] = [
        ("darcy", Self::Benchmark(Benchmark::Darcy)),
        ("vorticity", Self::Benchmark(Benchmark::Vorticity)),
        ("airfoil", Self::Benchmark(Benchmark::Airfoil)),
        ("pipe", Self::Benchmark(Benchmark::Pipe)),
        ("plasticity", Self::Benchmark(Benchmark::Plasticity)),
        ("elasticity", Self::Benchmark(Benchmark::Elasticity)),
        ("ablations", Self::Ablations),
        ("viscosity-sweep", Self::Viscosity),
        ("resolution-sweep", Self::Resolution),
        ("training-size-sweep", Self::TrainingSize),
    ];

    /// The study at the paper's scale, or else a small one. A benchmark uses its published files
    /// if `data` names their folder, and is otherwise generated if it can be.
    pub fn study(self, is_small: bool, data: Option<&Path>, seed: u64) -> Study {
        let darcy = if is_small { small_darcy(16) } else { Problem::darcy(85) };
        let turbulence = Problem::vorticity(64, 1e-5);
        let (title, runs) = match self {
            Self::Benchmark(benchmark) => {
                let source = match (benchmark, data) {
                    (Benchmark::Darcy, None) => Source::Generated(darcy),
                    (Benchmark::Vorticity, None) => {
                        Source::Generated(if is_small { small_vorticity(1e-3) } else { turbulence })
                    }
                    _ => Source::Published(benchmark, data.unwrap_or(Path::new(".")).to_owned()),
                };
                let paper = run("the paper's method", source, Some(table_2(benchmark)));
                (describe(&paper.source), vec![paper.clone(), auto(paper)])
            }
            Self::Ablations => {
                let source = Source::Generated(if is_small { darcy } else { turbulence });
                (describe(&source), ablations(source))
            }
            Self::Viscosity => {
                let cases = [(1e-3, 50, 0.0062), (1e-4, 30, 0.0342), (1e-5, 20, 0.0437)];
                let runs = cases.map(|(viscosity, frames, figure)| {
                    let full =
                        Problem::Vorticity { points: 64, solver_points: 256, viscosity, frames };
                    let source =
                        Source::Generated(if is_small { small_vorticity(viscosity) } else { full });
                    run(&describe(&source), source, Some(figure))
                });
                ("Viscosities".to_owned(), runs.into())
            }
            Self::Resolution => {
                let small = [11, 21, 41].map(|points| (small_darcy(points), None));
                let figures = [0.0073, 0.0052, 0.0045, 0.0044, 0.0054, 0.0052, 0.0053].map(Some);
                let full =
                    [41, 58, 85, 103, 141, 211, 411].map(Problem::darcy).into_iter().zip(figures);
                let cases = if is_small { small.to_vec() } else { full.collect() };
                let row = |(problem, figure)| {
                    let source = Source::Generated(problem);
                    run(&describe(&source), source, figure)
                };
                ("Resolutions".to_owned(), cases.into_iter().map(row).collect())
            }
            Self::TrainingSize => {
                let source = Source::Generated(darcy);
                let row = |samples: usize| {
                    let figure = (samples == 1000).then_some(table_2(Benchmark::Darcy));
                    Run { samples, ..run(&format!("{samples} pairs"), source.clone(), figure) }
                };
                let sizes: &[usize] =
                    if is_small { &[40, 200, 1000] } else { &[200, 500, 1000, 2000, 5000] };
                (describe(&source), sizes.iter().copied().map(row).collect())
            }
        };
        // The paper does not say how long it trains. This is about 1000 epochs on a GPU.
        let (size, steps, test_samples) =
            if is_small { (Size::Xs, 2000, 32) } else { (Size::B, 32_000, 200) };
        Study { title, size, steps, test_samples, runs, seed }
    }
}

fn table_2(benchmark: Benchmark) -> f64 {
    match benchmark {
        Benchmark::Darcy => 0.0045,
        Benchmark::Vorticity => 0.0437,
        Benchmark::Airfoil => 0.0047,
        Benchmark::Pipe => 0.0028,
        Benchmark::Plasticity => 0.0009,
        Benchmark::Elasticity => 0.0049,
    }
}

fn describe(source: &Source) -> String {
    match source {
        Source::Published(benchmark, _) => format!("The {benchmark:?} benchmark"),
        Source::Generated(Problem::Darcy { points, .. }) => format!("Darcy on {points} x {points}"),
        Source::Generated(Problem::Vorticity { points, viscosity, frames, .. }) => {
            format!("Vorticity on {points} x {points} at viscosity {viscosity:e}, {frames} frames")
        }
    }
}

fn run(label: &str, source: Source, published: Option<f64>) -> Run {
    let (label, changes) = (label.to_owned(), Changes::default());
    Run {
        label,
        source,
        samples: 1000,
        method: Method::Paper,
        changes,
        draws: None,
        align: None,
        published,
    }
}

fn auto(paper: Run) -> Run {
    Run { label: "the default method".to_owned(), method: Method::Auto, published: None, ..paper }
}

fn ablations(source: Source) -> Vec<Run> {
    let row = |label: &str, published| run(label, source.clone(), published);
    let (paper, none) = (row("the paper's method", Some(0.0437)), Changes::default());
    vec![
        paper.clone(),
        Run { changes: Changes { scales: Some(1), ..none }, ..row("plain noise", Some(0.0512)) },
        Run {
            changes: Changes { annealed: Some(false), ..none },
            ..row("no annealing", Some(0.0562))
        },
        Run { changes: Changes { loss: Some(Loss::L1), ..none }, ..row("L1 alone", Some(0.3743)) },
        Run { changes: Changes { loss: Some(Loss::L2), ..none }, ..row("L2 alone", Some(0.0826)) },
        Run { draws: Some(1), ..row("one draw", None) },
        Run { draws: Some(5), ..row("five draws", None) },
        Run { align: Some(false), ..row("no alignment", None) },
        auto(paper),
    ]
}
