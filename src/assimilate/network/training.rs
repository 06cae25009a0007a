//! Trains the network, if there is something for it to learn.

use std::time::Instant;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::Array2;
use rand::RngExt;

use super::examples::{Example, Examples};
use super::{Crop, Network, UNITS};
use crate::assimilate::knowledge::Knowledge;
use crate::assimilate::linear::root_mean_square;
use crate::assimilate::{Blend, Effort, Kriging, Run};
use crate::data::NamedWeights;
use crate::gpu::Gpu;
use crate::nn::{self, AdamSettings, Budget, Objective, Schedule, TrainingRecipe};
use crate::ops::Random;
use crate::progress::Progress;
use crate::tensor::Tensor;

/// The least share of kriging's squared error that must be plainly nonlinear.
const LEAST_NONLINEARITY: f64 = 0.025;
/// The values of the examples that show it, and of all examples.
const VALUES: [usize; 2] = [1 << 20, 20 << 20];
/// The steps of a whole training, on a processor and on a GPU.
const STEPS: [usize; 2] = [3000, 20_000];
const TIMED_STEPS: usize = 8;
/// The most cells `[t, x, y]` of a crop, on a line and on a plane.
const CROPS: [[usize; 3]; 2] = [[12, 32, 1], [6, 10, 10]];
/// This many cells beside a cut lack their surroundings, and do not count.
const MARGIN: usize = 2;

struct Task<'a> {
    gpu: &'a Gpu,
    network: &'a Network,
    examples: &'a Examples,
    /// How many of them are held out. They come first.
    held_out: usize,
    units: &'a [f32],
}

impl Objective for Task<'_> {
    fn samples(&self) -> [usize; 2] {
        [self.examples.all.len() - self.held_out, self.held_out]
    }

    fn micro_batch(&self) -> usize {
        32
    }

    fn inputs(&self, samples: &[usize], random: &Random) -> Result<Vec<Tensor>> {
        let Self { gpu, network, examples, units, .. } = *self;
        let (extents, patch, most) =
            (network.extents(), network.patch, CROPS[network.space.axes() - 1]);
        let cells = [0, 1, 2].map(|axis| {
            let whole =
                extents[axis].div_ceil(patch[axis]) + 2 * MARGIN * usize::from(network.wraps(axis));
            whole.min(most[axis])
        });
        let (mut inputs, mut goals, mut counted) = (Vec::new(), Vec::new(), Vec::new());
        for (index, sample) in samples.iter().enumerate() {
            let Example { pattern, estimate, error } =
                &examples.all[(sample + self.held_out) % examples.all.len()];
            let mut random = random.on_host(index);
            let corner = [0, 1, 2].map(|axis| {
                let spare = if network.wraps(axis) {
                    extents[axis]
                } else {
                    extents[axis].saturating_sub(cells[axis] * patch[axis])
                };
                random.random_range(0..=spare) as isize
            });
            let places = network.places(Crop { cells, corner });
            inputs.extend(Network::inputs(&places, estimate, &examples.marks[*pattern]));
            goals.extend(
                places
                    .iter()
                    .map(|place| place.map_or(0.0, |(at, _)| -error[at] / units[at % units.len()])),
            );
            counted.extend(
                places
                    .iter()
                    .map(|place| f32::from(place.is_some_and(|(_, depth)| depth >= MARGIN))),
            );
        }
        let parts = izip!([inputs, goals, counted], [2, 1, 1]);
        Ok(parts
            .map(|(values, channels)| {
                Tensor::new(gpu, &network.shape(samples.len(), cells, channels), &values)
            })
            .collect())
    }

    fn loss(&self, weights: &[Tensor], inputs: &[Tensor], _: &Random) -> Tensor {
        let [correction, size] = self.network.forward(weights, &inputs[0]);
        let error = correction - &inputs[1];
        // The second part is minus the logarithm of Laplace's density.
        let losses = error.square() + (error.detach().abs() * (-&size).exp() + size) * 0.02;
        (losses * &inputs[2]).sum() / (error.size() / error.shape()[0]) as f64
    }
}

/// Learns the errors of kriging under `blend` from readings that lie as in `patterns`, and judges
/// by the `held_out` trajectories. Gives nothing if those errors show no nonlinearity.
pub(in crate::assimilate) fn train(
    knowledge: &Knowledge,
    blend: &Blend,
    (patterns, held_out): (&[Run], &Array2<f64>),
    effort: &Effort,
    progress: &dyn Progress,
) -> Result<Option<NamedWeights>> {
    let Knowledge { gpu, space, statistics, .. } = knowledge;
    let (began, truths, ranks) = (Instant::now(), &knowledge.history().trajectories, gpu.ranks());
    let left =
        || effort.deadline.map(|own| own.saturating_duration_since(Instant::now()).as_secs_f64());
    let (kriging, mut examples) = (Kriging::new(gpu, statistics, blend), Examples::default());
    let exact = Effort::new(0, effort.seed());
    examples.add(knowledge, &kriging, held_out, patterns, &exact)?;
    let held_out = examples.all.len();
    while examples.marks.len() < 3
        || (examples.all.len() * truths.ncols() < VALUES[0] && examples.marks.len() < 16)
    {
        examples.add(knowledge, &kriging, truths, patterns, &exact)?;
    }
    let nonlinearity = ranks.agreed(examples.nonlinearity(space, effort).max(0.0))?;
    if nonlinearity < LEAST_NONLINEARITY {
        return Ok(None);
    }
    progress.note("kriging's errors are partly nonlinear, so a network learns them");
    let has_time =
        || ranks.agreed(left().is_none_or(|left| left > 4.0 * began.elapsed().as_secs_f64()));
    while examples.all.len() * truths.ncols() < VALUES[1]
        && examples.marks.len() < 256
        && has_time()?
    {
        examples.add(knowledge, &kriging, truths, patterns, &exact)?;
    }

    let unit = |field: usize| {
        let errors = examples
            .all
            .iter()
            .take(64)
            .flat_map(|own| own.error[field..].iter().step_by(space.fields));
        root_mean_square(&errors.map(|&own| f64::from(own)).collect_vec()).max(1e-12) as f32
    };
    let (units, network) = (
        (0..space.fields).map(unit).collect_vec(),
        Network::new(space, knowledge.history().frames()),
    );
    let task = Task { gpu, network: &network, examples: &examples, held_out, units: &units };
    let recipe = TrainingRecipe {
        adam: AdamSettings { betas: [0.9, 0.99], average_decay: 0.98, ..Default::default() },
        ..TrainingRecipe::new(
            8 / space.axes(),
            Schedule { peak: 4e-3, last: 4e-5, warm_up: 30, hold: 0.3 },
        )
    };
    let weights = network.parameters.initialise(gpu, effort.seed());
    let run = |budget: Budget, progress: &dyn Progress| {
        nn::train(&task, &weights, &recipe, budget, effort.seed(), progress)
    };
    let steps = STEPS[usize::from(!gpu.summary().is_cpu)];
    let mut budget = Budget::Steps(steps);
    if effort.deadline.is_some() {
        run(Budget::Steps(2), &())?;
        let needed = run(Budget::Steps(TIMED_STEPS), &())?.report.seconds / TIMED_STEPS as f64
            * steps as f64;
        budget = ranks
            .agreed(left().filter(|&left| left < 1.1 * needed).map_or(budget, Budget::Seconds))?;
    }
    let trained = run(budget, &Reporting(progress))?;
    let mut saved = network.parameters.download(&trained.weights)?;
    saved.insert(UNITS.to_owned(), (vec![units.len()], units));
    Ok(Some(saved))
}

/// Passes on progress alone. This training is too short to need checkpoints.
struct Reporting<'a>(&'a dyn Progress);

impl Progress for Reporting<'_> {
    fn update(&self, _: &str, fraction: f64) {
        self.0.update("learning kriging's errors", fraction);
    }
}
