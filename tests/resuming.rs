//! Long runs on bad days: stopped, killed, short of memory, diverged, or unable to save.

use std::cell::Cell;

use fieldwright::data::Pairs;
use fieldwright::diffusion::{GuidanceKind, GuidanceSettings, Preset, Prior, TrainOptions};
use fieldwright::gpu::Options;
use fieldwright::impute::{ImputeOptions, TuneOptions, impute, tune};
use fieldwright::nn::Budget;
use fieldwright::surrogate::{self, Size, Surrogate};
use fieldwright::{Checkpoints, Gpu, Progress};
use ndarray::ArrayD;

use crate::common::{Folder, behaviour, gpu, message, waves};

/// Counts a job's reports, and does something at the one of this number.
struct At<'a>(usize, Cell<usize>, &'a dyn Fn() -> bool);

impl Progress for At<'_> {
    fn update(&self, _: &str, _: f64) {
        self.1.set(self.1.get() + 1);
    }

    fn should_stop(&self) -> bool {
        self.1.get() == self.0 && self.2()
    }
}

fn stop_after(steps: usize) -> At<'static> {
    At(steps, Cell::new(0), &|| true)
}

fn options(steps: usize) -> TrainOptions {
    TrainOptions { preset: Preset::Small, budget: Some(Budget::Steps(steps)), ..Default::default() }
}

#[test]
fn a_prior_that_is_stopped_and_resumed_is_the_unbroken_one() {
    let (gpu, folder, history) = (gpu(), Folder::new(), waves(40, 6, 0));
    let checkpoints = Checkpoints::beside(folder.path("prior"), true);
    let train = |options: &TrainOptions, progress: &dyn Progress| {
        Prior::train(&gpu, &history, options, &checkpoints.around(progress))
    };
    for (steps, reached) in [(1, 1), (3, 4), (7, 11)] {
        let message = message(train(&options(14), &stop_after(steps)));
        assert!(message.contains(&format!("holds step {reached};")), "{message}");
    }
    assert!(message(train(&TrainOptions { seed: 1, ..options(14) }, &())).contains("another seed"));
    assert!(message(train(&options(5), &())).contains("11 steps already"));
    let other = Prior::train(&gpu, &waves(40, 6, 1), &options(14), &checkpoints.around(&()));
    assert!(message(other).contains("another dataset"));

    // The length is the checkpoint's unless it is given.
    let rest = stop_after(usize::MAX);
    let resumed = train(&TrainOptions { budget: None, ..options(0) }, &rest).unwrap();
    assert_eq!(
        behaviour(&resumed),
        behaviour(&Prior::train(&gpu, &history, &options(14), &()).unwrap())
    );
    assert_eq!(rest.1.get(), 3 + 1);

    // A run that forgets to resume sets the checkpoint aside.
    let (before, anew) =
        (folder.read("prior.checkpoint"), Checkpoints { resume: false, ..checkpoints.clone() });
    assert!(Prior::train(&gpu, &history, &options(14), &anew.around(&stop_after(1))).is_err());
    assert!(folder.read("prior.checkpoint.old") == before);
    anew.remove().unwrap();
    assert_eq!(folder.names(), [""; 0]);
}

#[test]
fn a_surrogate_resumes_likewise_and_does_not_depend_on_its_micro_batch() {
    let input = ArrayD::from_shape_fn(vec![20, 8, 1], |at| ((at[0] * at[0] + at[1]) as f64).sin());
    let (pairs, folder) = (Pairs::new(input.clone(), input.pow2()), Folder::new());
    let options = surrogate::TrainOptions {
        size: Size::Xs,
        budget: Some(Budget::Steps(6)),
        ..Default::default()
    };
    let solve = |gpu: &Gpu, progress: &dyn Progress| {
        Surrogate::train(gpu, &pairs, &options, progress)?
            .predict(&pairs, &Default::default(), &())
            .map(|own| own.output.unwrap())
    };
    let (gpu, checkpoints) = (gpu(), Checkpoints::beside(folder.path("model"), true));
    assert!(solve(&gpu, &checkpoints.around(&stop_after(4))).is_err());
    let whole = solve(&gpu, &()).unwrap();
    assert_eq!(solve(&gpu, &checkpoints.around(&())).unwrap(), whole);
    let in_parts =
        solve(&Gpu::open(Options { micro_batch: Some(4), ..Default::default() }).unwrap(), &())
            .unwrap();
    assert!((in_parts - whole).iter().all(|gap| gap.abs() < 1e-5));
}

#[test]
fn tuning_goes_on_after_its_saved_trials() {
    let (gpu, folder, truth) = (gpu(), Folder::new(), waves(1, 6, 99));
    let prior = Prior::train(&gpu, &waves(40, 6, 0), &options(3), &()).unwrap();
    let (checkpoints, observed) =
        (Checkpoints::beside(folder.path("prior"), true), truth.observe(0.3, 0.0, 0).unwrap());
    let start = GuidanceSettings { steps: 3, ..prior.guidance(GuidanceKind::None) };
    let tuned = |trials, progress: &dyn Progress| {
        let options =
            TuneOptions { kind: GuidanceKind::None, start, trials, seconds: 1e9, seed: 0 };
        tune(&prior, None, &observed, &truth, &options, progress).unwrap()
    };
    let early = tuned(4, &checkpoints.around(&()));
    // Only a trial that is not made again takes the very same time.
    assert_eq!(tuned(4, &checkpoints.around(&())).seconds_per_draw, early.seconds_per_draw);
    let (resumed, whole) = (tuned(7, &checkpoints.around(&())), tuned(7, &()));
    assert_eq!((resumed.settings, resumed.relative_l2), (whole.settings, whole.relative_l2));
}

#[test]
fn a_lack_of_memory_shrinks_the_micro_batch_and_changes_only_the_rounding() {
    let (history, observed) = (waves(40, 6, 0), waves(6, 6, 99).observe(0.3, 0.0, 0).unwrap());
    let run = |gpu: &Gpu| {
        let prior = Prior::train(gpu, &history, &options(5), &())?;
        let settings = Some(GuidanceSettings { steps: 3, ..prior.guidance(GuidanceKind::None) });
        let options = ImputeOptions { settings, no_refine: true, ..Default::default() };
        impute(&prior, None, &observed, &options, &()).map(|own| own.estimate.values)
    };
    let roomy = gpu();
    let whole = run(&roomy).unwrap();
    let with = |bytes| Gpu::open(Options { memory: Some(bytes), ..Default::default() }).unwrap();
    let cramped = with(roomy.peak_bytes() * 7 / 10);
    assert!((run(&cramped).unwrap() - whole).iter().all(|gap| gap.abs() < 1e-3));
    assert!(cramped.micro_batch_limit().unwrap() < 16);
    assert!(message(run(&with(roomy.peak_bytes() / 20))).contains("ran out of memory"));
}

#[test]
fn a_failure_leaves_the_last_good_checkpoint() {
    let (folder, history) = (Folder::new(), waves(40, 6, 0));
    let (gpu, checkpoints) = (gpu(), Checkpoints::beside(folder.path("prior"), true));
    assert!(
        Prior::train(&gpu, &history, &options(30), &checkpoints.around(&stop_after(2))).is_err()
    );
    let good = folder.read("prior.checkpoint");

    let mut recipe = options(30).recipe_for(&gpu, &history, 0.0);
    (recipe.training.schedule.peak, recipe.training.adam.clip) = (1e6, 0.0);
    let reckless = TrainOptions { recipe: Some(recipe), ..options(30) };
    let diverged = message(Prior::train(&gpu, &history, &reckless, &checkpoints.around(&())));
    // A folder that goes away stands in for a disk that fills.
    let moved = folder.path("").parent().unwrap().join(format!("moved-{}", std::process::id()));
    let vanishes = || std::fs::rename(folder.path(""), &moved).is_ok();
    let unsaved = message(Prior::train(
        &gpu,
        &history,
        &options(30),
        &checkpoints.around(&At(1, Cell::new(0), &vanishes)),
    ));
    std::fs::rename(&moved, folder.path("")).unwrap();
    // Writing past the end of a buffer is an error of the device, as its loss is.
    let breaks = || {
        gpu.write(&gpu.allocate(4), &[0; 1024]);
        true
    };
    let lost = message(Prior::train(
        &gpu,
        &history,
        &options(30),
        &checkpoints.around(&At(1, Cell::new(0), &breaks)),
    ));
    for (message, cause) in
        [(diverged, "training diverged"), (unsaved, "cannot write"), (lost, "the device")]
    {
        assert!(message.contains(cause) && message.contains("holds step 2;"), "{message}");
    }
    assert!(folder.read("prior.checkpoint") == good);
}

#[cfg(unix)]
#[test]
fn the_program_survives_signals_with_its_earlier_model_whole() {
    let folder = Folder::new();
    waves(40, 6, 0).save(folder.path("history.npz")).unwrap();
    folder.run("train history.npz --steps 150 -o unbroken");
    std::fs::write(folder.path("prior"), "earlier").unwrap();
    folder.refuses("train history.npz --resume -o prior", 1, "is finished");

    let line = "train history.npz --steps 150 --resume -o prior";
    for (signal, code) in [("-KILL", None), ("-INT", Some(1)), ("-TERM", Some(1))] {
        let mut child = folder.command(line).stderr(std::process::Stdio::piped()).spawn().unwrap();
        let mut said =
            std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap()));
        assert!(said.any(|line| line.unwrap().contains("resum")));
        while !folder.path("prior.checkpoint").exists() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        std::process::Command::new("kill")
            .args([signal, &child.id().to_string()])
            .status()
            .unwrap();
        assert_eq!(child.wait().unwrap().code(), code);
        assert!(code.is_none() || said.any(|line| line.unwrap().contains("with --resume")));
    }
    assert_eq!(folder.read("prior"), b"earlier");

    folder.run(line);
    assert_eq!(folder.names(), ["history.npz", "prior", "unbroken"]);
    let gpu = gpu();
    let [resumed, unbroken] =
        ["prior", "unbroken"].map(|name| Prior::open(&gpu, folder.path(name)).unwrap());
    assert_eq!(behaviour(&resumed), behaviour(&unbroken));
}
