//! Tables and equations as people type them, and as spreadsheets save them.

use fieldwright::Dataset;
use fieldwright::data::{Grid, Labels, LazyReadings, Readings};
use fieldwright::pde::{Law, parse_polynomial};
use itertools::Itertools;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::IndexedRandom, seq::SliceRandom};

use crate::common::{fixture, message, steps};

fn table(bytes: &[u8]) -> anyhow::Result<String> {
    let grid = Grid { times: steps(5, 0.5), space: vec![steps(9, 0.25)] };
    let mut readings =
        Readings::from_table(bytes, &grid, &["u".into(), "T".into()], &Labels::default())?;
    readings.samples.iter_mut().flatten().for_each(|reading| reading.row = 0);
    readings.labels.samples.clear();
    Ok(format!("{readings:?}"))
}

#[test]
fn any_mixture_of_habits_gives_the_clean_tables_readings() {
    let rows = [
        ["t", "x", "u", "T"],
        ["0.5", "1.25", "-3.125", ""],
        ["1", "0", "", "1234.5"],
        ["2", "2", "1e-3", "7"],
    ];
    let clean = table(rows.map(|row| row.join(",")).join("\n").as_bytes()).unwrap();
    let remarked = "sample,t,x,u,T,Notes\n-,-,-,-,-,-\nA,0.5,1.25,-3.125\nA,1,0,,1234.5,\"wet, cold\"\nA,2,2,1e-3,7,";
    assert_eq!(table(remarked.as_bytes()).unwrap(), clean);
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    for _ in 0..2000 {
        let mut pick = |choices: &[&'static str]| *choices.choose(random).unwrap();
        let (separator, mark) = (pick(&[",", ", ", ";", "\t", " | ", "  "]), pick(&[".", ","]));
        let (end, title) = (
            pick(&["\n", "\r\n", "\r", "\n\n"]),
            pick(&["", "Run 3, by t and x\n\n", "sep=;\n", "# tank\n"]),
        );
        let gap = if separator == "  " { "NaN" } else { pick(&["", "NA", "#N/A"]) };
        let header =
            [pick(&["t", "Time", "time (s)"]), pick(&["x", "X"]), pick(&["u", "U", "u[m]"]), "T"];
        let is_quoted = (separator, mark) == (",", ",")
            || separator != ", " && separator != " | " && pick(&["", "q"]) == "q";
        if (separator, mark) == (", ", ",") || (separator == "  " && header[0].contains(' ')) {
            continue;
        }
        let (mut order, mut body) = ([0, 1, 2, 3], rows[1..].to_vec());
        order.shuffle(random);
        body.shuffle(random);
        let cell = |text: &str| {
            let text = if text.is_empty() { gap } else { text }.replace('.', mark);
            if is_quoted { format!("\"{text}\"") } else { text }
        };
        let lines = [header]
            .into_iter()
            .chain(body)
            .map(|row| order.map(|at| cell(row[at])).join(separator));
        let text = format!("{title}{}{end}", lines.format(end));
        let bytes = match random.random_range(0..3) {
            0 => text.clone().into_bytes(),
            1 => format!("\u{feff}{text}").into_bytes(),
            _ => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        };
        assert_eq!(
            table(&bytes).map_err(|error| format!("{error:#}")),
            Ok(clean.clone()),
            "{text}"
        );
    }
}

#[test]
fn an_unclear_table_is_refused_with_its_line() {
    for (text, cause) in [
        ("", "it is empty"),
        ("t,x,u\n1,1,\n", "no readings at all"),
        ("0,1,2\n1,1,2\n", "line 1: no header"),
        ("title\r\n\r\nt,u\r\n1,1\r\n", "line 3: it has no column 'x'"),
        ("t,x,u,depth\n1,1,1,1\n", "line 1: the column 'depth' is none of"),
        ("t,x,u,u\n1,1,1,1\n", "two columns are called 'u'"),
        ("t,x,u,\n1,1,1,5\n", "column 4 has no name"),
        ("t,x,u\r\n\r\n1,1,1\r\n\r\n0,5,1,1\r\n", "line 5: it has 4 cells under 3 columns"),
        ("t x u T\n1 1 1\n", "line 2: it has 3 cells"),
        ("t;x;u\n1;1;1,234\n", "line 2: '1,234' could be 1.234 or 1234"),
        ("t;x;u\n0,5;1;1.234\n", "line 2: '1.234' could be"),
        ("t,x,u\n1,1,1\n,1,2\n", "line 3: its time is empty"),
        ("t,x,u\n1,1,inf\n", "line 2: 'inf' is not a finite number"),
    ] {
        let message = message(table(text.as_bytes()));
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn a_table_names_its_own_samples_and_each_part_keeps_its_names() {
    // So long that each trajectory is a part.
    let grid = Grid { times: vec![0.0, 1.0], space: vec![steps(1 << 22, 1.0)] };
    let history = Labels { samples: vec!["old".into()], ..Default::default() };
    let parts = |text: &str| {
        let readings = Readings::from_table(text.as_bytes(), &grid, &["u".into()], &history);
        let part = |part: Readings| (part.labels.samples.concat(), part.samples[0][0].value);
        LazyReadings::from(readings.unwrap()).parts().map(|own| part(own.unwrap())).collect_vec()
    };
    let expected = [("7".to_owned(), 2.0), ("205".to_owned(), 1.0)];
    assert_eq!(parts("sample,t,x,u\n205,0,0,1\n7,1,0,2"), expected);
    assert_eq!(parts("sample,t,x,u\n2.05e+02,0,0,1\n7.0,1,0,2"), expected);
    assert_eq!(parts("t,x,u\n0,0,1"), [(String::new(), 1.0)]);
}

fn alone(
    text: &str,
    space: &[Vec<f64>],
    times: &[f64],
    labels: &Labels,
) -> anyhow::Result<Readings> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    Readings::open_on(file.path(), space, times, labels)
}

#[test]
fn a_table_with_no_history_gives_its_own_fields_names_and_dates() {
    let (plane, none) = ([steps(5, 10.0), steps(3, 1.0)], Labels::default());
    let text = "Date,lat,lon,sst (K),salt,station\n1970-01-11,0.5,25,290,,A\n1970-01-03,2,0,,35,B";
    let Readings { grid, fields, labels, samples } = alone(text, &plane, &[], &none).unwrap();
    assert_eq!((grid.times, fields.join(",")), (vec![2.0, 10.0], "sst,salt".into()));
    assert_eq!(["t", "x", "y"].map(|axis| labels.name(axis)), ["Date", "lon", "lat"]);
    assert_eq!(labels.attributes["sst"]["units"], "K");
    assert_eq!(labels.time("1970-02-01").unwrap(), 31.0);
    let last = samples[0][1];
    assert_eq!((last.time, last.place, last.field, last.value), (10.0, [2.5, 0.5, 0.0], 0, 290.0));

    for (text, times, cause) in [
        ("t,x,y,u\n0,0,0,1", &[][..], "'y' is an axis that the grid lacks"),
        ("t,x,u\n0,99,1", &[], "line 2: x = 99 is outside the domain, 0 to 40"),
        ("t,x,u\n2001-01-01,0,1", &[0.0, 1.0], "dates need a grid whose times have units"),
    ] {
        let message = message(alone(text, &plane[..1], times, &none));
        assert!(message.contains(cause) && !message.contains("history"), "{message}");
    }
}

#[test]
fn a_table_with_no_history_has_its_own_times_or_even_ones_or_those_of_another_file() {
    let frames = |times: &[f64], sensors: usize| {
        let rows = itertools::iproduct!(times, 0..sensors).map(|(t, x)| format!("{t},{x},1"));
        let text = format!("t,x,u\n{}", rows.format("\n"));
        alone(&text, &[steps(4, 1.0)], &[], &Labels::default()).unwrap().grid.times
    };
    let squares = (0..=62).map(|root| f64::from(root * root)).collect_vec();
    assert_eq!(frames(&squares[..9], 1), squares[..9]);
    assert_eq!(frames(&squares, 3), squares);
    let even = frames(&squares, 1);
    assert!(itertools::zip_eq(even, steps(32, 124.0)).all(|(a, b)| (a - b).abs() < 1e-9));
    assert_eq!(frames(&[0.3, 0.1 + 0.2, 1.0], 1), [0.3, 1.0]);

    let Dataset { grid, labels, .. } = Dataset::open(fixture("masks/descending.nc")).unwrap();
    let text = "t,x,y,h\n4.5,0,0,1\n6.5,2,3,1";
    let readings = alone(text, &grid.space, &grid.times, &labels).unwrap();
    assert_eq!(readings.grid.times, [4.0, 5.0, 6.0, 7.0]);
    assert_eq!(readings.labels, Labels { samples: Vec::new(), ..labels });
}

#[test]
fn a_typed_equation_is_the_clean_one_or_names_its_line() {
    let clean = "boundary = \"zero-flux\"\n\n[equations]\nu = \"-u*u_x + 0.01*sin(u)\"\n";
    let (law, file) = (clean.parse::<Law>().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let changed = |old: &str, new: &str| {
        std::fs::write(&file, clean.replace(old, new)).unwrap();
        Law::open(&file)
    };
    for (old, new) in [
        ("\n", "\r\n"),
        ("boundary", "\u{feff}Boundary"),
        ("zero-flux", "ZERO-FLUX"),
        ("equations", "Equations"),
        ("\"", "”"),
        ("u =", "u_t ="),
        ("-u*u_x", "−u · u_X"),
        ("sin", "SIN"),
    ] {
        assert_eq!(changed(old, new).unwrap(), law, "{new}");
    }
    for (old, new, cause) in [
        ("boundary", "My equation\nboundary", "line 1: "),
        ("zero-flux", "wall", "line 1: 'wall' is no kind of boundary; write \"periodic\""),
        ("0.01", "0,01", "line 4, the equation of u: '0,01' has a comma"),
        ("-u*", "-U*", "line 4, the equation of u: unknown term 'U'; letter case"),
        ("sin(u)", &format!("{}u{}", "sin(".repeat(9), ")^12".repeat(9)), "too large"),
        ("sin(u)", &"u+".repeat(40_000), "longer than"),
    ] {
        let message = message(changed(old, new));
        assert!(message.contains(cause) && !message.contains('\n'), "{message}");
    }
    assert_eq!(law.for_fields(&["U".into()]).unwrap().terms, law.terms);
}

#[test]
fn whatever_parses_is_written_so_that_it_parses_to_the_same() {
    let words = [
        "u", "v_xx", "x", "pi", "2", "0.5e1", "+", "-", "*", "*", "+", "/", "^2", "(", ")", "sin(",
        " ", "é",
    ];
    let (fields, random) = (["u", "v"].map(String::from), &mut ChaCha8Rng::seed_from_u64(0));
    let mut parsed = 0;
    for length in (1..10).cycle().take(30_000) {
        let text = (0..length).map(|_| words.choose(random).unwrap()).join("");
        for (monomial, _) in
            parse_polynomial(&text, &fields).inspect(|_| parsed += 1).unwrap_or_default()
        {
            let again = parse_polynomial(&monomial.name(&fields), &fields).unwrap();
            assert_eq!(again, [(monomial, 1.0)], "{text}");
        }
    }
    assert!(parsed > 1000, "only {parsed} parsed");
}
