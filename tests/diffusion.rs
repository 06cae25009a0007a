//! Training, sampling and guidance.

use fieldwright::data::score;
use fieldwright::diffusion::*;
use fieldwright::gpu::Options;
use fieldwright::impute::{ImputeOptions, TuneOptions, impute, tune};
use fieldwright::nn::Budget;
use fieldwright::pde::Law;
use fieldwright::{Dataset, Gpu, Tensor};

use crate::common::{behaviour, gpu, law, message, steps, waves};

fn trained(gpu: &Gpu, budget: Budget) -> Prior {
    let options =
        TrainOptions { preset: Preset::Small, budget: Some(budget), ..Default::default() };
    Prior::train(gpu, &waves(200, 6, 0), &options, &()).unwrap()
}

#[test]
fn heun_converges_at_second_order_to_a_gaussians_exact_flow() {
    let gpu = gpu();
    let error = |steps| {
        let slope = |x: &Tensor, sigma: f64| Ok(x * (sigma / (sigma * sigma + 0.25)));
        let drawn = heun(&noise_levels(steps), Tensor::new(&gpu, &[], &[1.0]), slope).unwrap();
        (drawn.item().unwrap() - 80.0 * 0.5 / 80f64.hypot(0.5)).abs()
    };
    let rate = (error(40) / error(80)).log2();
    assert!((rate - 2.0).abs() < 0.15, "rate {rate}");
}

#[test]
fn a_timed_run_is_repeated_exactly_by_its_number_of_steps() {
    let gpu = gpu();
    trained(&gpu, Budget::Steps(1));
    let timed = trained(&gpu, Budget::Seconds(3.0));
    let steps = timed.description.training.as_ref().unwrap().steps;
    assert_eq!(behaviour(&timed), behaviour(&trained(&gpu, Budget::Steps(steps))));
}

#[test]
fn more_steps_allocate_nothing_more() {
    struct Counts(Gpu, std::cell::RefCell<Vec<usize>>);
    impl fieldwright::Progress for Counts {
        fn update(&self, _: &str, _: f64) {
            self.1.borrow_mut().push(self.0.buffers_created());
        }
    }
    let counts = Counts(gpu(), Default::default());
    let options = TrainOptions {
        preset: Preset::Small,
        budget: Some(Budget::Steps(12)),
        ..Default::default()
    };
    Prior::train(&counts.0, &waves(200, 6, 0), &options, &counts).unwrap();
    let after_each_step = counts.1.into_inner();
    assert_eq!(after_each_step[2], after_each_step[11]);
}

#[test]
fn micro_batches_change_only_the_rounding() {
    let cramped = Gpu::open(Options { max_binding: Some(40 << 10), ..Default::default() }).unwrap();
    let (split, whole) = (trained(&cramped, Budget::Steps(8)), trained(&gpu(), Budget::Steps(8)));
    assert!(split.micro_batch() < 16);
    for (a, b) in behaviour(&split).iter().zip(behaviour(&whole)) {
        assert!((a - b).abs() < 1e-5, "{a} and {b}");
    }
}

#[test]
fn readings_and_then_the_equation_pull_draws_towards_the_truth() {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    trained(&gpu, Budget::Steps(150)).save(folder.path().join("prior")).unwrap();
    let prior = Prior::open(&gpu, folder.path().join("prior")).unwrap();
    let error = |truth: &Dataset, law: Option<&Law>| {
        let kind = ImputeOptions::default().kind(law);
        let settings = Some(GuidanceSettings { steps: 40, draws: 2, ..prior.guidance(kind) });
        let options = ImputeOptions { settings, no_refine: true, ..Default::default() };
        let result =
            impute(&prior, law, &truth.observe(0.15, 0.0, 1).unwrap(), &options, &()).unwrap();
        score(&result.estimate, truth, None).unwrap().rmse["u"] / truth.moments()[0].1
    };
    let (truth, law) = (waves(6, 6, 1000), law("periodic", 6, "u = '-u_x'"));
    let (unguided, guided) = (error(&truth, None), error(&truth, Some(&law)));
    assert!(unguided < 0.5 && guided < 0.75 * unguided, "errors {unguided} and {guided}");
    // Records that are shorter and longer than the prior's.
    for frames in [4, 13] {
        let error = error(&waves(3, frames, 2000), Some(&law));
        assert!(error < 0.4, "error {error} with {frames} frames");
    }

    // Guidance that overflows is weakened until the draws are finite.
    let excessive = GuidanceSettings {
        schedule: GuidanceSchedule::Paper,
        observation_strength: 1e9,
        steps: 20,
        draws: 1,
        ..prior.guidance(GuidanceKind::None)
    };
    let options =
        ImputeOptions { settings: Some(excessive), no_refine: true, ..Default::default() };
    let observed = truth.observe(0.15, 0.0, 1).unwrap();
    let result = impute(&prior, None, &observed, &options, &()).unwrap();
    assert!(
        result.retried_draws > 0 && result.estimate.flat().iter().all(|value| value.is_finite())
    );

    // Tuning recovers from a start that is far too weak.
    let start = GuidanceSettings {
        observation_strength: 0.05,
        steps: 20,
        ..prior.guidance(GuidanceKind::None)
    };
    let tuned = |trials| {
        let options = TuneOptions {
            kind: GuidanceKind::None,
            start,
            trials,
            seconds: f64::INFINITY,
            seed: 0,
        };
        tune(&prior, None, &observed, &truth, &options, &()).unwrap().relative_l2
    };
    assert!(tuned(8) < 0.7 * tuned(1));

    let mut unseen = waves(1, 6, 0);
    unseen.values.fill(f64::NAN);
    let mut hurried = waves(1, 6, 0);
    hurried.grid.times = steps(6, 0.1);
    for (observed, cause) in [(unseen, "no readings"), (hurried, "spaced alike")] {
        assert!(message(impute(&prior, None, &observed, &Default::default(), &())).contains(cause));
    }
}
