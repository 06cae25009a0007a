//! Each paper's experiments at tiny size, and their resumption.

use fieldwright::pde::{Problem, System};
use fieldwright::reproduce::{Experiment, Source, Study, Topic};

use crate::common;

#[test]
fn an_experiment_measures_four_models_and_resumes() {
    let (gpu, folder) = (common::gpu(), tempfile::tempdir().unwrap());
    let tiny = Experiment {
        samples: [8, 1, 1],
        training_steps: Some(10),
        sampling_steps: 6,
        trials: 2,
        ..Experiment::small(System::Burgers, 0)
    };
    let first = tiny.run(&gpu, folder.path(), &()).unwrap();
    assert_eq!(
        Vec::from_iter(first.rows.iter().map(|row| row.model.as_str())),
        ["D+C", "D+C+Pd", "D+C+S", "D+C+P"]
    );
    assert!(first.rows.iter().all(|row| row.relative_l2_of_mean < row.relative_l2));

    std::fs::remove_file(folder.path().join("D+C+P.json")).unwrap();
    let resumed = tiny.run(&gpu, folder.path(), &()).unwrap();
    assert_eq!(resumed.rows[0].seconds, first.rows[0].seconds);
    assert_eq!(resumed.rows[3].relative_l2, first.rows[3].relative_l2);
    let other = Experiment { seed: 1, ..tiny };
    assert!(common::message(other.run(&gpu, folder.path(), &())).contains("different experiment"));
}

#[test]
fn runs_of_a_study_share_their_pairs_and_models_and_resume() {
    let (gpu, folder) = (common::gpu(), tempfile::tempdir().unwrap());
    let mut tiny = Study { steps: 2, test_samples: 1, ..Topic::Ablations.study(true, None, 0) };
    tiny.runs.retain(|run| ["one draw", "five draws", "the default method"].contains(&&*run.label));
    for run in &mut tiny.runs {
        (run.samples, run.source) = (4, Source::Generated(Problem::darcy(8).solved_on(8)));
    }
    let first = tiny.run(&gpu, folder.path(), &()).unwrap();
    assert!(first.rows[2].relative_l2 < first.rows[0].relative_l2, "{first}");
    let has = |name: &str| folder.path().join(name).exists();
    assert!(has("model-0.safetensors") && !has("model-1.safetensors") && !has("train-2.npz"));

    std::fs::remove_file(folder.path().join("run-1.json")).unwrap();
    assert_eq!(tiny.run(&gpu, folder.path(), &()).unwrap().to_string(), first.to_string());
}
