//! Three axes of space, maps and digits. Other programs wrote the fixtures: see
//! `fixtures/make_volumes.py`.

use std::f64::consts::TAU;

use fieldwright::Dataset;
use fieldwright::data::{Grid, Layout, Readings};
use fieldwright::diffusion::Prior;
use itertools::{Itertools, iproduct, izip};

use crate::common::{Folder, fixture, gpu, message, steps, tabulate};

const FORMATS: [&str; 5] = ["npz", "nc", "h5", "mat", "csv"];

fn open(name: &str, layout: Layout) -> anyhow::Result<Dataset> {
    Dataset::open_as(&fixture("volumes").join(name), &layout, &())
}

fn picking(fields: &[(&str, &str)]) -> Layout {
    let fields = fields.iter().map(|&(new, old)| (new.into(), old.into())).collect();
    Layout { fields, ..Default::default() }
}

/// The fixtures' map at these indices.
fn rho(x: &[i32], y: &[i32], z: &[i32]) -> Vec<f64> {
    iproduct!(x, y, z).map(|(x, y, z)| f64::from(100 * x + 10 * y + z)).collect()
}

fn assert_is_the_volume(data: &Dataset, has_map: bool, name: &str) {
    let map = rho(&[0, 1, 2], &[0, 1, 2, 3], &[0, 1, 2, 3, 4]);
    let values = iproduct!([0.0, 1000.0], &map).map(|(t, own)| t + own).collect_vec();
    let grid = Grid { times: steps(2, 1.0), space: [3, 4, 5].map(|n| steps(n, 1.0)).into() };
    assert_eq!((&data.grid, data.flat()), (&grid, &values[..]), "{name}");
    let maps = Vec::from_iter(data.labels.maps.clone());
    assert_eq!(maps, Vec::from_iter(has_map.then(|| ("rho".to_owned(), map))), "{name}");
}

#[test]
fn a_volume_and_its_map_are_read_from_every_layout_and_survive_every_format() {
    let folder = Folder::new();
    for name in ["plain.npz", "meshgrid.npz", "descending.npz", "turned.mat", "ocean.nc"] {
        let data = open(name, Layout::default()).unwrap();
        assert_is_the_volume(&data, true, name);
        for ending in FORMATS {
            let copy = folder.path("copy").with_extension(ending);
            data.save(&copy).unwrap();
            let again = Dataset::open(copy).unwrap();
            assert_is_the_volume(&again, ending != "csv", &format!("{name} as {ending}"));
            if (name, ending) == ("ocean.nc", "nc") {
                assert_eq!(again.labels, data.labels);
                assert_eq!(again.labels.attributes["rho"]["units"], "kg m-3");
            }
        }
    }
    open("plain.npz", Layout::default()).unwrap().save(folder.path("bare.npy")).unwrap();
    let axes = ["sample", "t", "x", "y", "z"].map(String::from).into();
    let bare = Dataset::open_as(&folder.path("bare.npy"), &Layout { axes, ..picking(&[]) }, &());
    assert_is_the_volume(&bare.unwrap(), false, "bare.npy");
    assert!(message(open("short-z.npz", Layout::default())).contains("z has 5"));
}

#[test]
fn maps_are_cut_picked_and_renamed_with_the_fields() {
    let selections = ["z=1::2", "x=1:"].map(|text| text.parse().unwrap()).into();
    let part = open("ocean.nc", Layout { selections, ..Default::default() }).unwrap();
    assert_eq!(part.labels.maps["rho"], rho(&[1, 2], &[0, 1, 2, 3], &[1, 3]));
    assert_eq!(part.frame(0, 0), part.labels.maps["rho"]);
    let cut = part.without_ends([false, true, false]).frames(1..2).subset(0..1);
    assert_eq!(cut.labels.maps["rho"], rho(&[1, 2], &[0, 1, 2], &[1, 3]));

    for (picked, field, map) in [
        (&[("v", "u")][..], "v", "rho"),
        (&[("k", "rho")], "u", "k"),
        (&[("k", "rho"), ("v", "u")], "v", "k"),
    ] {
        let data = open("plain.npz", picking(picked)).unwrap();
        assert_eq!(data.fields, [field]);
        assert_eq!(data.labels.maps.keys().collect_vec(), [map]);
    }
    assert!(message(open("plain.npz", picking(&[("u", "rho")]))).contains("two arrays"));
}

#[test]
fn a_z_that_is_no_third_axis_is_a_field_or_a_map() {
    let open = |name: &str| open(name, Layout::default()).unwrap();
    for name in ["geopotential.npz", "one-level.nc"] {
        let data = open(name);
        assert_eq!((data.grid.points(), &data.fields[..]), (vec![3, 4], &["z".to_owned()][..]));
        assert_eq!(data.frame(0, 0), rho(&[0, 1, 2], &[0, 1, 2, 3], &[0]));
    }
    assert_eq!(open("slope.npz").labels.maps["z"], [[0.0; 4], [2.0; 4], [4.0; 4]].concat());
    assert_eq!(open("bed.npz").labels.maps["z"], [7.0, 6.0, 5.0]);
    assert_eq!(open("uneven-levels.nc").values.shape(), [3, 2, 3, 4, 1]);

    let folder = Folder::new();
    let rows = iproduct!(0..2, 0..2, 0..2).map(|(t, x, y)| format!("{t},{x},{y},{},9", t + x));
    std::fs::write(folder.path("z.csv"), format!("t,x,y,z,u\n{}", rows.format("\n"))).unwrap();
    assert_eq!(Dataset::open(folder.path("z.csv")).unwrap().fields, ["z", "u"]);
}

#[test]
fn a_table_places_its_readings_in_a_volume() {
    let Dataset { grid, fields, labels, .. } = open("ocean.nc", Layout::default()).unwrap();
    let read = |text: &str| Readings::from_table(text.as_bytes(), &grid, &fields, &labels);
    let readings = read("Depth,time,lat,lon,u\n3.5,1,2,0.25,7\n").unwrap();
    assert_eq!(readings.samples[0][0].place, [0.25, 2.0, 3.5]);
    assert_eq!(readings.snapped().values[[0, 0, 0, 2, 4, 0]], 7.0);
    assert!(message(read("t,x,y,u\n0,1,1,7\n")).contains("no column 'depth'"));
    assert!(message(read("t,x,y,z,u\n0,1,1,9,7\n")).contains("depth = 9 is outside"));
}

#[test]
fn the_largest_box_of_a_volume_avoids_its_masked_cells() {
    let mut data = open("plain.npz", Layout::default()).unwrap();
    iproduct!(0..2, [[1, 1, 0], [0, 3, 2]])
        .for_each(|(t, [x, y, z])| data.values[[0, t, x, y, z, 0]] = f64::NAN);
    let clear = data.unmasked_box().unwrap();
    assert_eq!(clear.frame(0, 0), rho(&[0, 1, 2], &[0, 1, 2], &[1, 2, 3, 4]));
}

/// Two waves that cross a periodic box, with other phases in each sample.
fn wave(sample: usize, t: f64, [x, y, z]: [f64; 3]) -> f64 {
    let phase = sample as f64;
    (x + y - z - t + 1.7 * phase * phase).sin()
        + 0.5 * (x - y + 2.0 * z - 2.0 * t + 2.9 * phase).cos()
}

fn waves(samples: std::ops::Range<usize>) -> Dataset {
    let [x, y, z] = [6, 8, 10].map(|points| steps(points, TAU / points as f64));
    let times = steps(4, 0.3);
    let values = iproduct!(samples, &times, &x, &y, &z)
        .map(|(sample, &t, &x, &y, &z)| wave(sample, t, [x, y, z]))
        .collect();
    Dataset::new(Grid { times, space: vec![x, y, z] }, vec!["u".into()], values)
}

#[test]
fn a_volume_is_reconstructed_drawn_and_kept_with_its_maps() {
    let (folder, mut history) = (Folder::new(), waves(1..17));
    let mut map = (0..480).map(|at| 1e60 / f64::from(at + 3)).collect_vec();
    map[7] = f64::INFINITY;
    history.labels.maps.insert("k".into(), map.clone());
    history.save(folder.path("history.nc")).unwrap();
    waves(0..1).save(folder.path("truth.npz")).unwrap();
    assert_eq!(folder.run("inspect history.nc")["axes"]["z"]["length"], 10);
    assert_eq!(folder.run("inspect history.nc")["maps"]["k"]["min"], 1e60 / 482.0);

    folder.run("observe truth.npz --fraction 0.1 -o observed.csv");
    folder.run("reconstruct observed.csv --history history.nc --equation none --minutes 0.2 --keep kept -o field.npz");
    assert!(folder.error("field.npz", "truth.npz") < 0.01);
    folder.run("impute observed.csv --prior kept/prior.safetensors -o again.mat");
    assert_eq!(folder.error("again.mat", "field.npz"), 0.0);
    assert_eq!(Dataset::open(folder.path("again.mat")).unwrap().labels.maps["k"], map);
    let prior = Prior::open(&gpu(), folder.path("kept/prior.safetensors")).unwrap();
    assert_eq!(prior.description.labels.maps["k"], map);

    folder.run("plot field.npz --truth truth.npz --observed observed.csv -o field.png");
    let picture = png::Decoder::new(std::io::Cursor::new(folder.read("field.png")));
    // Three slices of the truth, the readings, the estimate, its error and its spread.
    assert_eq!(picture.read_info().unwrap().info().size(), (5 * 380, 3 * 290));
    folder.refuses("train history.nc --steps 1 -o p.safetensors", 1, "the history has three");
}

#[test]
fn scattered_readings_of_a_volume_need_no_history() {
    let (folder, field) =
        (Folder::new(), |t: f64, x: f64, y: f64, z: f64| (x + t).sin() + y * z * z);
    let rows = iproduct!([0.0, 0.2], 1..150).map(|(t, row)| {
        let [x, y, z] = [2.0, 3.0, 5.0].map(|own: f64| (f64::from(row) * own.sqrt()).fract());
        format!("{t},{z},{x},{y},{}", field(t, x, y, z))
    });
    std::fs::write(folder.path("casts.csv"), format!("t,depth,x,y,u\n{}", rows.format("\n")))
        .unwrap();
    folder.run("reconstruct casts.csv --grid depth=0:1:7 --grid x=0:1:5 --grid y=0:1:6 --minutes 0.2 -o field.nc");
    let result = Dataset::open(folder.path("field.nc")).unwrap();
    assert_eq!((result.grid.points(), result.labels.name("z")), (vec![5, 6, 7], "depth"));
    let truth = iproduct!([0.0, 0.2], steps(5, 0.25), steps(6, 0.2), steps(7, 1.0 / 6.0));
    let squares =
        izip!(truth, result.flat()).map(|((t, x, y, z), own)| (own - field(t, x, y, z)).powi(2));
    let error = (squares.sum::<f64>() / 420.0).sqrt();
    assert!(error < 0.01, "{error}");
}

#[test]
fn large_offsets_in_values_times_and_places_cost_no_digits() {
    let data = |first: usize, samples: usize| {
        let times = steps(6, 0.25).iter().map(|t| 1.7e9 + t).collect();
        let x = steps(16, 0.125).iter().map(|x| 5e6 + x).collect();
        tabulate(samples, times, x, |sample, t, x| {
            let phase = TAU * (x - 5e6) / 2.0 - (t - 1.7e9);
            101325.0 + 1e-3 * (phase + 1.7 * ((first + sample) as f64).powi(2)).sin()
        })
    };
    let (folder, truth) = (Folder::new(), data(0, 1));
    truth.save(folder.path("truth.npz")).unwrap();
    for ending in FORMATS {
        folder.run(&format!("convert truth.npz -o copy.{ending}"));
        let copy = Dataset::open(folder.path("copy").with_extension(ending)).unwrap();
        assert_eq!((&copy.grid, &copy.values), (&truth.grid, &truth.values), "{ending}");
    }
    data(1, 16).save(folder.path("history.nc")).unwrap();
    folder.run("observe truth.npz --fraction 0.4 -o observed.csv");
    folder.run(
        "reconstruct observed.csv --history history.nc --equation none --minutes 0.1 -o field.nc",
    );
    let result = Dataset::open(folder.path("field.nc")).unwrap();
    // Neighbouring numbers of f32 are 8e-3 apart here.
    assert!(izip!(result.flat(), truth.flat()).all(|(a, b)| (a - b).abs() < 1e-5));
    assert_eq!(result.grid, truth.grid);
}
