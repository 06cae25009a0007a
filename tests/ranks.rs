//! Several ranks on one machine, through Open MPI, beside one process.

use std::process::{Command, Stdio};
use std::time::Duration;

use fieldwright::Dataset;
use fieldwright::data::Pairs;
use fieldwright::diffusion::Prior;
use ndarray::ArrayD;
use serde_json::Value;

use crate::common::{Folder, behaviour, gpu, law, waves};

fn launch(folder: &Folder, ranks: usize, line: &str) -> Command {
    let (own, mut command) = (folder.command(line), Command::new("mpirun"));
    command.args(["--allow-run-as-root", "--oversubscribe", "-n", &ranks.to_string()]);
    command.arg(own.get_program()).args(own.get_args()).current_dir(folder.path(""));
    command
}

/// The report, which only one rank may print.
fn run(folder: &Folder, ranks: usize, line: &str) -> Value {
    let output = launch(folder, ranks, line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Runs `line` to write `one` alone, and `two` on two ranks.
fn both(folder: &Folder, line: &str, ending: &str) -> [Value; 2] {
    [
        folder.run(&format!("{line} -o one.{ending}")),
        run(folder, 2, &format!("{line} -o two.{ending}")),
    ]
}

fn assert_same_loss([one, two]: [Value; 2]) {
    let ratio = two["loss"].as_f64().unwrap() / one["loss"].as_f64().unwrap();
    assert!((ratio - 1.0).abs() < 1e-4, "{one} and {two}");
}

fn assert_close(a: &ArrayD<f64>, b: &ArrayD<f64>, tolerance: f64) {
    let worst = (a - b).abs().into_iter().max_by(f64::total_cmp).unwrap();
    assert!(a.shape() == b.shape() && worst <= tolerance, "they differ by {worst:e}");
}

#[test]
fn two_ranks_generate_train_and_impute_as_one_process_does() {
    let folder = Folder::new();
    both(&folder, "generate burgers --samples 3 --grid 96 --seed 1", "npz");
    let results = || ["one.npz", "two.npz"].map(|name| Dataset::open(folder.path(name)).unwrap());
    assert_close(&results()[0].values, &results()[1].values, 0.0);

    waves(40, 6, 0).save(folder.path("history.npz")).unwrap();
    waves(3, 6, 99).observe(0.3, 0.01, 0).unwrap().save(folder.path("observed.npz")).unwrap();
    law("periodic", 6, "u = '-u_x'").save(folder.path("law.toml")).unwrap();
    assert_same_loss(both(&folder, "train history.npz --steps 20", "prior"));
    for options in ["--no-refine", "--equation law.toml --guidance none"] {
        let line = format!(
            "impute observed.npz --prior one.prior --steps 4 --draws 3 --save-draws {options}"
        );
        both(&folder, &line, "npz");
        let [one, two] = results();
        assert_close(&one.values, &two.values, 1e-4);
        assert_close(&one.draws.unwrap(), &two.draws.unwrap(), 1e-4);
    }
}

#[test]
fn two_ranks_train_and_run_a_surrogate_as_one_process_does() {
    let folder = Folder::new();
    both(&folder, "generate darcy --samples 7 --grid 8 --solver-grid 15 --seed 1", "npz");
    let results = || {
        ["one.npz", "two.npz"].map(|name| Pairs::open(folder.path(name)).unwrap().output.unwrap())
    };
    assert_close(&results()[0], &results()[1], 0.0);
    std::fs::rename(folder.path("one.npz"), folder.path("pairs.npz")).unwrap();
    assert_same_loss(both(
        &folder,
        "surrogate train pairs.npz --preset xs --patch 4 --steps 20",
        "model",
    ));
    both(&folder, "surrogate predict one.model pairs.npz", "npz");
    assert_close(&results()[0], &results()[1], 1e-8);

    let refused = launch(&folder, 2, "train pairs.npz --select t=9:9 -o none").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&refused.stderr).matches("error:").count(), 1);
    assert!(!refused.status.success());
}

#[test]
fn a_killed_rank_ends_the_job_and_any_number_of_ranks_resume_it() {
    let (folder, line) = (Folder::new(), "train history.npz --steps 40 --resume -o prior");
    waves(40, 6, 0).save(folder.path("history.npz")).unwrap();
    let mut job =
        launch(&folder, 2, line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !folder.path("prior.checkpoint").exists() {
        assert_eq!(job.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(2));
    }
    let killed = Command::new("pkill")
        .args(["-KILL", "--newest", "--parent", &job.id().to_string()])
        .status();
    assert!(killed.unwrap().success() && !job.wait().unwrap().success());
    assert!(!folder.path("prior").exists());

    assert_eq!(run(&folder, 3, line)["steps"], 40);
    folder.run("train history.npz --steps 40 -o unbroken");
    let gpu = gpu();
    let [resumed, unbroken] =
        ["prior", "unbroken"].map(|name| behaviour(&Prior::open(&gpu, folder.path(name)).unwrap()));
    assert!(resumed.iter().zip(unbroken).all(|(a, b)| (a - b).abs() < 1e-4));
}

#[test]
fn ranks_with_commands_of_their_own_each_do_theirs() {
    let folder = Folder::new();
    let line = |name: &str| format!("generate burgers --samples 2 --seed 1 -o {name}.npz");
    let (mut farm, second) = (launch(&folder, 1, &line("a")), folder.command(&line("b")));
    farm.args([":", "-n", "1"]).arg(second.get_program()).args(second.get_args());
    assert!(farm.output().unwrap().status.success());
    assert_eq!(folder.names(), ["a.npz", "b.npz"]);
    assert_eq!(folder.read("a.npz"), folder.read("b.npz"));
}
