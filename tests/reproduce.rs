//! An experiment at tiny size, and its resumption.

mod common;

use fieldwright::pde::System;
use fieldwright::reproduce::Experiment;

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
