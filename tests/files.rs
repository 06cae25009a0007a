//! Reading and writing data. Other programs wrote the fixtures: see `fixtures/make_layouts.py`.

use std::collections::HashMap;
use std::path::PathBuf;

use fieldwright::Dataset;
use fieldwright::data::{DataFile, Grid, Layout, LazyDataset, Pairs, score, write_atomically};
use itertools::{Itertools, iproduct};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use crate::common::{self, fixture, message, tabulate};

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

fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(fixture(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).sorted().collect()
}

fn on_a_plane() -> Dataset {
    let space = vec![vec![1.0, 3.0, 5.0, 7.0], common::steps(8, 0.25)];
    let values = iproduct!(0..3, 0..4, 0..8, [1, -1])
        .map(|(t, x, y, sign)| f64::from(sign * (100 * t + 10 * x + y)));
    Dataset::new(
        Grid { times: vec![0.0, 0.5, 1.0], space },
        vec!["u".into(), "v".into()],
        values.collect(),
    )
}

#[test]
fn every_layout_gives_the_same_dataset_and_is_written_back_in_every_format() {
    let folder = tempfile::tempdir().unwrap();
    for (inner, expected, count) in [("line", expected(), 18), ("plane", on_a_plane(), 5)] {
        let paths = files_in(&format!("layouts/{inner}"));
        assert_eq!(paths.len(), count);
        for path in paths {
            let found = Dataset::open(&path).unwrap();
            assert_eq!(
                (&found.grid, &found.values),
                (&expected.grid, &expected.values),
                "{path:?}"
            );
            for ending in ["npz", "nc", "h5", "mat", "csv"] {
                let copy = folder.path().join("copy").with_extension(ending);
                found.save(&copy).unwrap();
                let again = Dataset::open(&copy).unwrap();
                let parts = |data: &Dataset| (data.grid.clone(), data.values.clone());
                // HDF5 lists arrays by name.
                assert_eq!(
                    parts(&again.in_field_order(&found.fields).unwrap()),
                    parts(&found),
                    "{path:?} as {ending}"
                );
                assert!(ending == "csv" || again.labels.descending == found.labels.descending);
            }
        }
    }
}

#[test]
fn options_settle_what_a_file_leaves_open() {
    let renamed = Layout {
        fields: pairs(&[("u", "height")]),
        coordinates: pairs(&[("t", "when"), ("x", "where")]),
        ..Default::default()
    };
    let regular =
        Layout { coordinates: pairs(&[("t", "0:0.5"), ("x", "1:2")]), ..Default::default() };
    let picked = |name| Layout { fields: pairs(&[("u", name)]), ..Default::default() };
    for (name, layout) in [
        ("others/other-names.npz", renamed),
        ("others/bare.npy", regular),
        ("line/groups.h5", picked("data")),
        ("line/chunked.h5", picked("/flow/u")),
    ] {
        let (found, expected) = (open(name, &layout).unwrap(), expected());
        assert_eq!(
            (found.grid, found.fields, found.values),
            (expected.grid, expected.fields, expected.values),
            "{name}"
        );
    }
    assert!(message(open("others/other-names.npz", &Layout::default())).contains("--field"));
    let axes = |list: &str| Layout {
        axes: list.split(',').map(String::from).collect(),
        ..Default::default()
    };
    assert_eq!(open("../refused/square.mat", &axes("x,t")).unwrap().frame(0, 0), [0.0, 10.0, 20.0]);
    assert_eq!(
        open("../refused/channels.npz", &axes("sample,t,x,field")).unwrap().fields,
        ["u_0", "u_1"]
    );
    // A field that does not change in time is read only when it is asked for.
    assert_eq!(
        open("plane/well.hdf5", &Layout::default()).unwrap().fields,
        ["velocity_x", "velocity_y"]
    );
    let depth = open("plane/well.hdf5", &picked("depth")).unwrap();
    assert!(depth.frame(0, 2).iter().eq(on_a_plane().frame(0, 0).iter().step_by(2)));
    assert_eq!(
        open("plane/well.hdf5", &Layout::default()).unwrap().labels.maps["depth"],
        depth.frame(0, 2)
    );
}

#[test]
fn dates_flags_gaps_and_pairs_keep_their_meaning() {
    let dated = open("others/dates.npz", &Layout::default()).unwrap();
    assert_eq!(
        (dated.labels.time("1970-01-03").unwrap(), &dated.grid.times[..]),
        (2.0, &[1.0, 2.0, 3.0][..])
    );
    assert_eq!(dated.flat().iter().sum::<f64>(), 20.0);
    // One variable has netCDF's default fill value, and the other its own.
    let gaps = open("others/gaps.nc", &Layout::default()).unwrap();
    assert_eq!(
        gaps.flat().iter().positions(|value| value.is_nan()).collect_vec(),
        [20, 21, 22, 23]
    );
    let darcy = Pairs::open(fixture("layouts/others/darcy.hdf5")).unwrap();
    assert_eq!(
        (&darcy.input, darcy.output.as_ref().unwrap()),
        (&expected().values, &-expected().values)
    );
    let folder = tempfile::tempdir().unwrap();
    for name in ["pairs.h5", "pairs.nc", "pairs.mat"].map(|name| folder.path().join(name)) {
        darcy.save(&name).unwrap();
        assert_eq!(Pairs::open(name).unwrap().output, darcy.output);
    }
}

#[test]
fn any_selection_of_any_format_is_that_part_of_the_whole() {
    let (whole, mut random) = (expected(), ChaCha8Rng::seed_from_u64(0));
    let ascending = |path: &PathBuf| Dataset::open(path).unwrap().labels.descending.is_empty();
    for (path, _) in iproduct!(files_in("layouts/line").into_iter().filter(ascending), 0..20) {
        let (mut part, mut selections) = (whole.values.view(), Vec::new());
        for (axis, (name, starts)) in [("sample", 2), ("t", 3), ("x", 2)].into_iter().enumerate() {
            let (start, step) =
                (random.random_range(0..starts), random.random_range(1..3) as isize);
            part.slice_axis_inplace(
                ndarray::Axis(axis),
                ndarray::Slice::from(start..).step_by(step),
            );
            selections.push(format!("{name}={start}::{step}").parse().unwrap());
        }
        let found = Dataset::open_as(&path, &Layout { selections, ..Default::default() }, &());
        assert_eq!(found.unwrap().values, part, "{path:?}");
    }
}

#[test]
fn selections_cut_values_and_coordinates_alike() {
    let selections = ["sample=1:", "t=0:2", "x=1::2"].map(|text| text.parse().unwrap()).to_vec();
    let data = open("line/plain.mat", &Layout { selections, ..Default::default() }).unwrap();
    assert_eq!(data.flat(), [101.0, 103.0, 111.0, 113.0]);
    assert_eq!((data.grid.times, data.grid.space), (vec![0.0, 0.5], vec![vec![3.0, 7.0]]));
}

#[test]
fn a_complex_field_becomes_two_real_ones() {
    let [data, plain] = ["others/complex.npz", "line/plain.npz"]
        .map(|name| open(name, &Layout::default()).unwrap());
    assert_eq!(data.fields, ["u_re", "u_im"]);
    assert_eq!(data.field(1), plain.field(0));
    assert!(data.field(0).iter().all(|&value| value == 1.0));
}

#[test]
fn netcdf_keeps_its_names_units_mask_and_order_of_axes() {
    let (sea, folder) = (Dataset::open(fixture("sea.nc")).unwrap(), tempfile::tempdir().unwrap());
    // Longitude is x, and latitude descends in the file.
    assert_eq!((sea.grid.extents(), sea.grid.spacing()), (vec![48, 16, 10], vec![2.0, 2.0]));
    assert!(
        (sea.values[[0, 1, 3, 0, 0]]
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

fn named(names: [&str; 2]) -> Dataset {
    let mut data = expected();
    data.labels.samples = names.map(String::from).to_vec();
    data
}

#[test]
fn the_names_of_samples_survive_every_format_and_selection() {
    let folder = tempfile::tempdir().unwrap();
    let lists = [["-7", "205"], ["0.5", "2"], ["007", "8"], ["Växjö, 2", "=1+1"], ["# 1", "'@"]];
    for (names, ending) in iproduct!(lists, ["npz", "nc", "h5", "mat", "csv"]) {
        let path = folder.path().join("named").with_extension(ending);
        named(names).save(&path).unwrap();
        let again = Dataset::open(&path).unwrap();
        assert_eq!(again.labels.samples, names, "{ending}");
        assert_eq!(again.values, expected().values, "{names:?} as {ending}");
        let layout =
            Layout { selections: vec!["sample=1:".parse().unwrap()], ..Default::default() };
        assert_eq!(Dataset::open_as(&path, &layout, &()).unwrap().labels.samples, names[1..]);
    }
    let (data, path) = (named(["-7", "=1+1"]), folder.path().join("named.csv"));
    LazyDataset::join([1..2, 0..1].map(|own| Ok(data.subset(own)))).unwrap().save(&path).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    assert!(text.contains("\n'=1+1,0.0,1.0,100.0\n") && text.contains("\n-7,0.0,1.0,0.0\n"));

    let (mut data, path) = (data, path.with_extension("npz"));
    data.labels.samples.pop();
    data.save(&path).unwrap();
    assert!(DataFile::open(&path).unwrap().arrays().all(|(name, ..)| name != "sample"));
}

#[test]
fn scores_pair_samples_that_have_the_same_names() {
    let truth = named(["205", "7"]);
    let swapped = LazyDataset::join([1..2, 0..1].map(|own| Ok(truth.subset(own))));
    let swapped = swapped.unwrap().load().unwrap();
    assert_eq!(score(&swapped, &truth, None).unwrap().relative_l2, 0.0);
    assert_eq!(score(&swapped, &named(["205", "8"]), None).unwrap().rmse["u"], 100.0);
}

#[test]
fn a_mask_marks_the_cells_that_exist_through_flips_cuts_and_every_format() {
    let folder = tempfile::tempdir().unwrap();
    let gaps = |data: &Dataset| {
        let masked = data.labels.masked.iter().positions(|&is_masked| is_masked).collect_vec();
        assert_eq!(data.mask(), data.labels.masked);
        masked
    };
    for name in ["plain.npz", "turned.mat", "descending.nc"] {
        let data = Dataset::open(fixture("masks").join(name)).unwrap();
        assert_eq!((gaps(&data), data.values[[0, 1, 2, 3, 0]]), (vec![4], 123.0), "{name}");
        assert_eq!([&data.fields, &data.labels.samples], [&["u"], &["Växjö"]], "{name}");
        assert_eq!(gaps(&data.without_ends([false, true, false]).frames(1..2)), [3]);
        let selections = vec!["x=1:".parse().unwrap()];
        let part = open(&format!("../masks/{name}"), &Layout { selections, ..Default::default() });
        assert_eq!(gaps(&part.unwrap()), [0]);
        for ending in ["npz", "nc", "h5", "mat"] {
            let copy = folder.path().join("copy").with_extension(ending);
            data.save(&copy).unwrap();
            assert_eq!(gaps(&Dataset::open(copy).unwrap()), [4], "{name} as {ending}");
        }
    }
    for (name, fields) in [("in-time.npz", 2), ("regions.nc", 1)] {
        let data = Dataset::open(fixture("masks").join(name)).unwrap();
        assert_eq!(data.fields.len(), fields);
        assert!(data.labels.masked.is_empty() && !data.mask().contains(&true), "{name}");
    }
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let causes = std::fs::read(fixture("refused/causes.json")).unwrap();
    for (name, cause) in serde_json::from_slice::<HashMap<String, String>>(&causes).unwrap() {
        let message = message(
            Dataset::open(fixture("refused").join(&name)).and_then(|data| data.check_complete()),
        );
        assert!(message.contains(&cause) && !message.contains('\n'), "{name}: {message}");
    }
}

#[test]
fn damaged_files_never_panic() {
    let (mut random, mut refused) = (ChaCha8Rng::seed_from_u64(0), 0);
    let paths =
        ["line", "plane", "others"].map(|inner| files_in(&format!("layouts/{inner}"))).concat();
    for path in &paths {
        let whole = std::fs::read(path).unwrap();
        for round in 0..300 {
            let (mut bytes, at) = (whole.clone(), random.random_range(0..whole.len()));
            if round % 4 == 0 {
                bytes.truncate(at)
            } else {
                bytes[at] = random.random()
            }
            let read = |file: DataFile| file.dataset(&Layout::default(), &())?.head(1 << 16).load();
            refused += usize::from(DataFile::from_bytes(path, bytes).and_then(read).is_err());
        }
    }
    assert!(refused > 70 * paths.len(), "only {refused} were refused");
}

#[test]
fn a_dataset_of_many_blocks_is_joined_and_saved_piece_by_piece() {
    let folder = tempfile::tempdir().unwrap();
    let data = tabulate(9, common::steps(600, 1.0), common::steps(1000, 1.0), |s, t, x| {
        s as f64 + t / 7.0 - x
    });
    let parts = [0..1, 1..9].map(|samples| Ok(data.subset(samples)));
    LazyDataset::join(parts).unwrap().save(folder.path().join("joined.mat")).unwrap();
    assert!(Dataset::open(folder.path().join("joined.mat")).unwrap().values == data.values);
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
