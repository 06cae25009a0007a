//! The program as users run it: at tiny size, under wgpu's default limits, with no optional feature.

use fieldwright::Dataset;
use serde_json::Value;

use crate::common::{Folder, outside_data};
use crate::rough::Drift;

#[test]
fn the_steps_one_by_one_and_in_one_go() {
    let folder = Folder::new();
    folder.run("generate burgers --samples 40 --grid 96 --seed 1 -o history.npz");
    folder.run("generate burgers --samples 2 --grid 96 --seed 2 -o truth.npz");
    assert_eq!(folder.run("observe truth.npz --fraction 0.25 -o observed.npz")["readings"], 768);

    let found = folder.run("discover history.npz -o law.toml");
    assert!((found["terms"]["u"]["u*u_x"].as_f64().unwrap() + 1.0).abs() < 1e-3);
    folder.run("simulate law.toml --from truth.npz -o simulated.npz");
    assert!(folder.error("simulated.npz", "truth.npz") < 1e-3);

    assert_eq!(folder.run("train history.npz --steps 60 -o prior.safetensors")["steps"], 60);
    folder.run("impute observed.npz --prior prior.safetensors --equation law.toml --steps 30 --draws 2 --save-draws --no-refine -o drawn.npz");
    let score = folder.run("score drawn.npz truth.npz --observed observed.npz");
    let [mean, single] =
        ["relative_l2", "relative_l2_per_draw"].map(|key| score[key].as_f64().unwrap());
    assert!(mean < single && single < 0.5, "{score}");
    folder.run("plot drawn.npz --truth truth.npz --observed observed.npz -o drawn.png");
    assert!(folder.read("drawn.png").starts_with(b"\x89PNG"));

    folder
        .run("reconstruct observed.npz --history history.npz --minutes 2 --keep kept -o whole.npz");
    folder.run(
        "impute observed.npz --prior kept/prior.safetensors --equation kept/law.toml -o again.npz",
    );
    assert_eq!(folder.error("again.npz", "whole.npz"), 0.0);
    assert!(folder.error("whole.npz", "truth.npz") < 1e-2);
}

#[test]
fn a_table_with_no_history_keeps_its_names_and_leaves_no_stale_equation() {
    let (folder, drift) = (Folder::new(), Drift::line(2));
    let mut text = "sample,t,x,u\n".to_owned();
    for (sample, frame, station) in itertools::iproduct!([205, 7], 0..8, 0..12) {
        let (t, x) = (0.2 * f64::from(frame), 0.1 + 0.52 * f64::from(station));
        let value = if (sample, frame, station) == (205, 0, 5) {
            -999.0
        } else {
            drift.solution(sample)(t, [x, 0.0])
        };
        text += &format!("{sample},{t},{x},{value}\n");
    }
    std::fs::write(folder.path("readings.csv"), text).unwrap();
    std::fs::create_dir(folder.path("kept")).unwrap();
    drift.law().save(folder.path("kept/law.toml")).unwrap();
    folder.refuses("reconstruct readings.csv -o out.npz", 1, "--grid");

    let report = folder
        .run("reconstruct readings.csv --grid x=0:6:31 --equation none --keep kept -o out.npz");
    assert!(
        report["rejected"].as_array().unwrap().len() == 1 && report["rejected"][0]["line"] == 7
    );
    assert!(!folder.path("kept/law.toml").exists());
    let result = Dataset::open(folder.path("out.npz")).unwrap();
    assert_eq!(result.labels.samples, ["7", "205"]);
    let error = result.values[[1, 4, 15, 0]] - drift.solution(205)(0.8, [3.0, 0.0]);
    assert!(error.abs() < 0.01, "{error}: {report}");

    folder.run("impute readings.csv --prior kept/prior.safetensors -o again.npz");
    assert_eq!(folder.error("again.npz", "out.npz"), 0.0);
    folder.refuses(
        "tune kept/prior.safetensors --validation out.npz --fraction 0.1",
        1,
        "fieldwright train",
    );
}

#[test]
fn the_released_prior_gives_as_good_a_result() {
    let Some(released) = outside_data("../released/f59ad3e") else {
        return eprintln!("not checked: FIELDWRIGHT_DATA is not set");
    };
    let folder = Folder::new();
    for file in released.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path("").join(file.file_name())).unwrap();
    }
    folder.run("impute observed.npz --prior prior.safetensors --equation law.toml -o now.nc");
    let [now, then] = ["now.nc", "result.nc"].map(|name| folder.error(name, "truth.npz"));
    assert!(now <= 1.05 * then, "{now} and {then}");
    folder.run("impute observed.npz --prior prior.safetensors --no-refine --steps 4 -o drawn.npz");
}

#[test]
fn the_steps_on_a_plane() {
    let folder = Folder::new();
    folder.run("generate navier-stokes --samples 3 --grid 12 --seed 1 -o data.npz");
    folder.run("observe data.npz --fraction 0.2 -o observed.npz");
    folder.run("train data.npz --steps 10 -o prior.safetensors");
    let guidance = "--equation navier-stokes --guidance discrete";
    let tuned = folder.run(&format!("tune prior.safetensors --validation data.npz --fraction 0.2 {guidance} --steps 4 --trials 3"));
    let used = folder.run(&format!(
        "impute observed.npz --prior prior.safetensors {guidance} --no-refine -o drawn.npz"
    ));
    assert_eq!(used["guidance"], tuned["settings"]);
    folder.run("plot drawn.npz --truth data.npz -o drawn.gif");
    assert!(folder.read("drawn.gif").starts_with(b"GIF89a"));
}

#[test]
fn a_surrogate_from_generated_pairs_to_a_picture() {
    let folder = Folder::new();
    folder.run("generate darcy --samples 12 --grid 9 --solver-grid 33 --seed 1 -o pairs.npz");
    let trained = folder.run("surrogate train pairs.npz --preset xs --method paper --loss l2 --scales 2 --patch 3 --steps 2 -o model");
    assert_eq!(trained["recipe"]["process"]["scales"], 2);
    let recipe = toml::Table::from_iter([(
        "surrogate".into(),
        toml::Value::try_from(without_nulls(&trained["recipe"])).unwrap(),
    )]);
    std::fs::write(folder.path("recipe.toml"), recipe.to_string()).unwrap();
    let again = folder.run("surrogate train pairs.npz --recipe recipe.toml --steps 2 -o model");
    assert_eq!(again["loss"], trained["loss"]);

    folder.run("surrogate predict model pairs.npz --select sample=0:3 --ensemble 3 --steps 2 -o solved.npz");
    let score = folder.run("score solved.npz pairs.npz --select sample=0:3");
    assert!(
        ["relative_l2", "high_frequency", "low_frequency", "spread"]
            .iter()
            .all(|key| score[key].as_f64() > Some(0.0))
    );
    folder.run("plot solved.npz --truth pairs.npz --select sample=0:3 -o solved.png");
    assert!(folder.read("solved.png").starts_with(b"\x89PNG"));
    folder.refuses(
        "surrogate predict model pairs.npz --select x=::2 -o out.npz",
        1,
        "the model is for",
    );
    folder.refuses("reproduce airfoil", 1, "NACA_Cylinder_X.npy");
}

fn without_nulls(recipe: &Value) -> Value {
    let mut recipe = recipe.clone();
    recipe["training"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    recipe
}

#[test]
fn benchmarks_are_packed_and_drawn() {
    let folder = Folder::new();
    let published =
        std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/benchmarks");
    for file in published.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path("").join(file.file_name())).unwrap();
    }
    let pipe = "convert Pipe_Q.npy Pipe_X.npy Pipe_Y.npy -o pipe.npz";
    assert_eq!(folder.run(pipe)["samples"], serde_json::json!([5, 1]));
    folder.refuses(pipe, 1, "would replace pipe_test.npz");
    folder.run("convert Random_UnitCell_XY_10.npy Random_UnitCell_sigma_10.npy -o cloud.npz");
    for name in ["pipe_test", "cloud"] {
        folder.run(&format!("plot {name}.npz --truth {name}.npz -o {name}.png"));
        assert!(folder.read(&format!("{name}.png")).starts_with(b"\x89PNG"));
    }
}

#[test]
fn the_demo_leaves_the_equation_the_errors_and_a_picture() {
    let folder = Folder::new();
    let report = folder.run("demo --minutes 0.4 --samples 1 --out shown");
    assert_eq!(serde_json::from_slice::<Value>(&folder.read("shown/errors.json")).unwrap(), report);
    assert!(String::from_utf8(folder.read("shown/law.toml")).unwrap().contains("*u*u_x"));
    assert!(folder.read("shown/reconstruction.png").starts_with(b"\x89PNG"));
}

#[test]
fn unseeded_sets_differ_and_their_printed_seeds_repeat_them() {
    let folder = Folder::new();
    let generate = |rest: &str| folder.run(&format!("generate burgers --samples 1 {rest}"));
    let seed = generate("-o a.npz")["seed"].clone();
    generate("-o b.npz");
    generate(&format!("-o c.npz --seed {seed}"));
    assert!(folder.error("a.npz", "b.npz") > 0.0 && folder.error("a.npz", "c.npz") == 0.0);
}

#[test]
fn mistakes_get_a_message_and_lose_nothing() {
    let folder = Folder::new();
    folder.run("generate burgers --samples 2 -o data.npz");
    folder.run("observe data.npz --fraction 0.5 -o observed.npz");
    let before = folder.read("data.npz");
    folder.refuses("observe data.npz --fraction 5 -o out.npz", 2, "such as 0.05");
    folder.refuses("observe data.npz --fraction 0.5 -o ./data.npz", 1, "is also an input");
    folder.refuses("train absent.npz -o out", 1, "absent.npz");
    folder.refuses("train data.npz -o absent/out", 1, "folder must exist");
    folder.refuses("train observed.npz -o out", 1, "must be complete");
    folder.refuses("impute observed.npz --prior data.npz -o out.npz", 1, "not a .safetensors");
    folder.refuses(
        "simulate burgers --from data.npz --field h=u -o out.npz",
        1,
        "the equation is for u",
    );
    folder.refuses("discover data.npz --terms u_q -o out", 1, "unknown term 'u_q'");
    folder.refuses("bench --adapter abacus", 1, "fieldwright devices");
    assert_eq!(folder.read("data.npz"), before);
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 2);
}

#[test]
fn the_device_commands_report_json() {
    let folder = Folder::new();
    assert!(folder.run("devices")["adapters"][0]["name"].is_string());
    assert_eq!(folder.run("selftest gelu")["passed"], 2);
}

#[test]
fn bench_times_any_shape_and_compares_with_a_saved_run() {
    let folder = Folder::new();
    let names = "lookahead-grad-burgers conv2d-weight-gradient-2x12x5x7 attention-backward-1x2x9x8";
    let saved = folder.run(&format!("bench {names} --seconds 0.01"));
    for (case, name) in saved["cases"].as_array().unwrap().iter().zip(names.split(' ')) {
        assert!(case["name"] == name && case["device_seconds"].as_f64().unwrap() > 0.0);
    }
    let conv = &saved["cases"][1];
    let work = 1e9 * conv["gflops"].as_f64().unwrap() * conv["device_seconds"].as_f64().unwrap();
    assert_eq!(work.round(), f64::from(2 * 2 * 5 * 7 * 9 * 12 * 12));

    std::fs::write(folder.path("saved.json"), saved.to_string()).unwrap();
    let again =
        folder.run("bench lookahead-grad-burgers sum-9x5 --seconds 0.01 --compare saved.json");
    let [before, after] = [&saved, &again].map(|run| run["cases"][0]["seconds"].as_f64().unwrap());
    assert_eq!(again["cases"][0]["speedup"], before / after);
    assert!(again["cases"][1]["speedup"].is_null());
    folder.refuses("bench matmul-3x3", 1, "matmul-MxKxN");
    folder.refuses("bench matmul-3x3x3/abacus", 1, "no variant 'abacus'");
    folder.refuses("bench add-4000000000 --seconds 0.01", 1, "too large");
}

#[test]
fn a_measured_choice_of_tile_is_kept_for_the_next_run() {
    let folder = Folder::new();
    let (cache, line) =
        (folder.path("cache"), "bench matmul-1024x576x1024/workgroup --seconds 0.01");
    let run = || {
        assert!(
            folder
                .command(line)
                .env("FIELDWRIGHT_CACHE", &cache)
                .output()
                .unwrap()
                .status
                .success()
        );
        let file = std::fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();
        (std::fs::read_to_string(&file).unwrap(), file)
    };
    let (first, file) = run();
    assert_eq!((first.lines().count(), &run().0), (1, &first));
    // A damaged line is measured again.
    std::fs::write(&file, format!("{}\n", &first[..first.len() - 9])).unwrap();
    assert_eq!(run().0.lines().count(), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn with_no_adapter_the_program_says_how_to_get_one() {
    let folder = Folder::new();
    let mut command = folder.command("devices");
    crate::common::assert_refused(
        command.env("VK_ICD_FILENAMES", "none.json").env("VK_DRIVER_FILES", "none.json"),
        1,
        "lavapipe",
    );
}
