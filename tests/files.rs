//! Reading and writing data. NumPy and SciPy wrote the fixtures: see `fixtures/make_layouts.py`.

mod common;

use common::{fixture, message, tabulate};
use fieldwright::Dataset;
use fieldwright::data::{Layout, score, write_atomically};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

fn expected() -> Dataset {
    let value = |sample: usize, t: f64, x: f64| 100.0 * sample as f64 + 20.0 * t + (x - 1.0) / 2.0;
    tabulate(2, vec![0.0, 0.5, 1.0], vec![1.0, 3.0, 5.0, 7.0], value)
}

fn open(name: &str, layout: &Layout) -> anyhow::Result<Dataset> {
    Dataset::open_as(&fixture("layouts").join(name), layout, &())
}

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(left, right)| (left.into(), right.into())).collect()
}

#[test]
fn every_layout_gives_the_same_dataset() {
    let plain = [
        "plain.npz",
        "compressed.npz",
        "fortran.npz",
        "transposed.npz",
        "plain.mat",
        "complex.mat",
        "packed.nc",
    ];
    let renamed = Layout {
        fields: pairs(&[("u", "height")]),
        coordinates: pairs(&[("t", "when"), ("x", "where")]),
        ..Default::default()
    };
    let regular =
        Layout { coordinates: pairs(&[("t", "0:0.5"), ("x", "1:2")]), ..Default::default() };
    let described = [("other-names.npz", renamed), ("bare.npy", regular)];
    for (name, layout) in plain.map(|name| (name, Layout::default())).into_iter().chain(described) {
        let (found, expected) = (open(name, &layout).unwrap(), expected());
        assert_eq!(
            (found.grid, found.fields, found.values),
            (expected.grid, expected.fields, expected.values),
            "{name}"
        );
    }
}

#[test]
fn selections_cut_values_and_coordinates_alike() {
    let selections = ["sample=1:", "t=0:2", "x=1::2"].map(|text| text.parse().unwrap()).to_vec();
    let data = open("plain.mat", &Layout { selections, ..Default::default() }).unwrap();
    assert_eq!(data.flat(), [101.0, 103.0, 111.0, 113.0]);
    assert_eq!((data.grid.times, data.grid.space), (vec![0.0, 0.5], vec![vec![3.0, 7.0]]));
}

#[test]
fn a_complex_field_becomes_two_real_ones() {
    let [data, plain] =
        ["complex.npz", "plain.npz"].map(|name| open(name, &Layout::default()).unwrap());
    assert_eq!(data.fields, ["u_re", "u_im"]);
    assert_eq!(data.field(1), plain.field(0));
    assert!(data.field(0).iter().all(|&value| value == 1.0));
}

#[test]
fn netcdf_keeps_its_names_units_mask_and_order_of_axes() {
    let (sea, folder) = (Dataset::open(fixture("sea.nc")).unwrap(), tempfile::tempdir().unwrap());
    // Longitude is x, and latitude descends.
    assert_eq!((sea.grid.extents(), sea.grid.spacing()), (vec![48, 16, 10], vec![2.0, -2.0]));
    assert!(
        (sea.values[[0, 1, 3, 9, 0]]
            - 290.0
            - (31.0 / 58.0 - 1f64).sin()
            - 0.5 * (1.0 - 31f64 / 37.0).cos())
        .abs()
            < 1e-4
    );
    assert_eq!(sea.mask().iter().filter(|&&masked| masked).count(), 9);
    assert_eq!(sea.labels.time("2001-02-01T12:00:00Z").unwrap(), 31.5);

    let draws = sea.values.clone().insert_axis(ndarray::Axis(1));
    let result = Dataset { spread: Some(&sea.values * 0.5), draws: Some(draws), ..sea };
    result.save(folder.path().join("again.nc")).unwrap();
    let again = Dataset::open(folder.path().join("again.nc")).unwrap();
    assert_eq!((&again.labels, &again.grid), (&result.labels, &result.grid));
    let text = |data: &Dataset| {
        format!(
            "{:#?}",
            [Some(&data.values), data.spread.as_ref(), data.draws.as_ref()]
                .map(|all| all.map(|all| Vec::from_iter(all.iter())))
        )
    };
    assert!(text(&again) == text(&result));
}

#[test]
fn unclear_files_are_refused_with_the_cause() {
    for (name, cause) in [
        ("bad-uneven.npz", "x is not evenly spaced"),
        ("bad-repeated.npz", "times must increase"),
        ("bad-lengths.npz", "x has 3"),
        ("bad-square.mat", "--axes t,x or --axes x,t"),
        ("other-names.npz", "--field"),
    ] {
        let message = message(open(name, &Layout::default()));
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
    let settled = Layout { axes: vec!["x".into(), "t".into()], ..Default::default() };
    assert_eq!(open("bad-square.mat", &settled).unwrap().frame(0, 0), [0.0, 10.0, 20.0]);
}

#[test]
fn damaged_files_never_panic() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(0));
    let path = folder.path().join("damaged");
    let mut refused = 0;
    for name in ["plain.npz", "bare.npy", "plain.mat", "complex.mat"] {
        let whole = std::fs::read(fixture("layouts").join(name)).unwrap();
        for round in 0..1000 {
            let (mut bytes, at) = (whole.clone(), random.random_range(0..whole.len()));
            if round % 4 == 0 {
                bytes.truncate(at)
            } else {
                bytes[at] = random.random()
            }
            std::fs::write(&path, bytes).unwrap();
            refused += usize::from(Dataset::open(&path).is_err());
        }
    }
    assert!(refused > 1000, "only {refused} were refused");
}

#[test]
fn a_result_keeps_its_digits_spread_and_draws() {
    let folder = tempfile::tempdir().unwrap();
    let mut result = expected();
    result.values += 0.1;
    result.spread = Some(&result.values * 2.0);
    result.draws = Some(ndarray::stack![ndarray::Axis(1), result.values, &result.values + 1.0]);
    result.save(folder.path().join("result.npz")).unwrap();
    let read = Dataset::open(folder.path().join("result.npz")).unwrap();
    assert_eq!(
        (read.values, read.spread, read.draws),
        (result.values, result.spread, result.draws)
    );
}

#[test]
fn a_failed_write_leaves_the_old_file_and_no_draft() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kept");
    std::fs::write(&path, "old").unwrap();
    assert!(write_atomically(&path, |_| anyhow::bail!("the disk is full")).is_err());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn scores_average_over_samples_and_skip_masked_cells() {
    let grid = |u: fn(usize, f64, f64) -> f64| tabulate(2, vec![0.0], vec![0.0, 1.0, 2.0], u);
    let truth = grid(|_, _, x| [3.0, 4.0, f64::NAN][x as usize]);
    let estimate = grid(|sample, _, x| [3.0, 5.0 + sample as f64, 99.0][x as usize]);
    let observed = grid(|_, _, x| if x == 0.0 { 3.0 } else { f64::NAN });
    let found = score(&estimate, &truth, Some(&observed)).unwrap();
    assert!((found.relative_l2 - 0.3).abs() < 1e-12);
    assert!((found.rmse["u"] - 2.5f64.sqrt()).abs() < 1e-12);
    assert!(message(score(&observed, &truth, None)).contains("no value at 2 points"));
}

#[test]
fn observing_keeps_the_share_and_adds_the_noise_asked_for() {
    let data =
        tabulate(4, common::steps(50, 1.0), common::steps(100, 1.0), |_, t, x| 7.0 * (t + x).sin());
    let observed = data.observe(0.25, 0.1, 3).unwrap();
    let errors: Vec<f64> =
        (&observed.values - &data.values).into_iter().filter(|e| !e.is_nan()).collect();
    assert_eq!(errors.len(), 5000);
    let deviation = (errors.iter().map(|error| error * error).sum::<f64>() / 5000.0).sqrt();
    assert!((deviation / (0.1 * data.moments()[0].1) - 1.0).abs() < 0.05);
}
