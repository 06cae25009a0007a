//! The command that says what a file holds, and how it would be read.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use fieldwright::data::{AXIS_NAMES, DataFile, LazyDataset, ModelSummary, TableSummary, is_table};
use fieldwright::pde::{Boundaries, Law, Per, Role, Scheme};
use itertools::{Itertools, MinMaxResult, iproduct, izip};
use serde_json::{Value, json};

use super::Report;
use super::context::Context;
use super::layout::Reading;

/// The range of each field is taken from about this many values at the start.
const LOOKED_AT: usize = 1 << 23;
const NAMES_SHOWN: usize = 8;
const LISTED_ARRAYS: usize = 40;

#[derive(Args)]
pub struct Inspect {
    /// Data, a table of readings, an equation, a model or a checkpoint
    file: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

/// A line for each number or short text in `value`, under its path of keys.
fn outline(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::Object(members) => {
            members.iter().for_each(|(key, own)| outline(&format!("{path}.{key}"), own, lines));
        }
        Value::Array(items)
            if items.iter().any(|own| own.as_array().is_some_and(|own| own.len() > 8)) =>
        {
            items
                .iter()
                .enumerate()
                .for_each(|(at, own)| outline(&format!("{path}[{at}]"), own, lines));
        }
        Value::Array(items) if items.len() > 8 => {
            lines.push(format!(
                "{}: {} values from {} to {}",
                &path[1..],
                items.len(),
                items[0],
                items[items.len() - 1]
            ));
        }
        _ => lines.push(format!("{}: {value}", path.trim_start_matches('.'))),
    }
}

fn model(path: &Path) -> Result<Report> {
    let summary = ModelSummary::open(path)?;
    let ModelSummary { kind, format, values, description } = &summary;
    let mut lines = vec![format!("a {kind} of format version {format}, with {values} numbers")];
    outline(".", description, &mut lines);
    Ok(Report::new(
        lines.iter().map(|line| line.trim_start_matches('.')).join("\n"),
        json!(summary),
    ))
}

fn table(path: &Path) -> Result<Report> {
    let read = || TableSummary::of(&std::fs::read(path)?);
    let TableSummary { samples, columns } =
        read().with_context(|| format!("cannot read {}", path.display()))?;
    let lines = columns.iter().map(|(name, (least, greatest, count))| {
        format!("{name}: {count} values from {least} to {greatest}")
    });
    let text = format!("a table of readings, of {samples} trajectories\n{}", lines.format("\n"));
    let column = |(name, (least, greatest, count)): (String, (f64, f64, usize))| {
        (name, json!({ "min": least, "max": greatest, "values": count }))
    };
    let columns = Value::Object(columns.into_iter().map(column).collect());
    Ok(Report::new(text, json!({ "kind": "readings", "samples": samples, "columns": columns })))
}

/// The least and greatest of some `values` and the share that is missing, as text and as JSON.
fn range(values: impl ExactSizeIterator<Item = f64> + Clone) -> (String, Value) {
    let missing = values.clone().filter(|own| own.is_nan()).count() as f64 / values.len() as f64;
    let [least, greatest] =
        values.fold([f64::NAN; 2], |[low, high], own| [own.min(low), own.max(high)]);
    let is_narrow = least < greatest && greatest - least < 1e-4 * greatest.abs();
    let [from, to] = [least, greatest]
        .map(|own| if is_narrow { own.to_string() } else { (own as f32).to_string() });
    (
        format!("from {from} to {to}, {:.1}% missing", 100.0 * missing),
        json!({ "min": least, "max": greatest, "missing": missing }),
    )
}

fn dataset(data: &LazyDataset<'_>, lines: &mut Vec<String>, json: &mut Value) -> Result<()> {
    let LazyDataset { grid, fields, labels, .. } = data;
    lines.push(format!("read as a dataset: {data}"));
    (json["kind"], json["samples"], json["fields"]) =
        ("dataset".into(), data.samples().into(), json!(fields));
    for (axis, values) in
        izip!(["t"].into_iter().chain(AXIS_NAMES), [&grid.times].into_iter().chain(&grid.space))
    {
        let (first, last, name) = (values[0], values[values.len() - 1], labels.name(axis));
        let descends = labels.descending.iter().any(|own| own == axis);
        let units = labels.attributes.get(axis).and_then(|own| own.get("units"));
        let remarks = [
            units.cloned(),
            (name != axis).then(|| format!("called {name}")),
            descends.then(|| "descending in the file".to_owned()),
        ];
        let remarks = remarks.iter().flatten().map(|remark| format!(", {remark}")).join("");
        lines.push(format!("  {axis}: {} from {first} to {last}{remarks}", values.len()));
        json["axes"][axis] = json!({ "name": name, "length": values.len(), "first": first, "last": last, "units": units, "descending": descends });
    }
    if let Some(names) = labels.sample_names(data.samples()) {
        let more = if names.len() > NAMES_SHOWN { ", ..." } else { "" };
        lines.push(format!("  sample: {}{more}", names.iter().take(NAMES_SHOWN).format(", ")));
        json["sample_names"] = json!(names);
    }
    if !labels.masked.is_empty() {
        let masked = labels.masked.iter().filter(|&&is_masked| is_masked).count();
        lines.push(format!("  mask: {masked} of {} cells do not exist", labels.masked.len()));
        json["masked"] = masked.into();
    }
    for (name, map) in &labels.maps {
        let (text, range) = range(map.iter().copied());
        lines.push(format!("  map {name}: {text}"));
        json["maps"][name] = range;
    }
    let head = data.head(LOOKED_AT).load()?;
    if head.flat().len() < data.samples() * data.trajectory_size() {
        lines.push(format!("in its first {} x {} frames:", head.samples(), head.grid.times.len()));
    }
    for (index, name) in fields.iter().enumerate() {
        let (text, range) = range(head.field(index).iter().copied());
        lines.push(format!("  {name}: {text}"));
        json["ranges"][name] = range;
    }
    Ok(())
}

/// A line for the ends of each variable along each axis that the law tells apart.
fn ends(law: &Law, lines: &mut Vec<String>, json: &mut Value) {
    let names = law.names();
    let axes = match law.boundary {
        Boundaries::All(_) => vec![(0, "each axis")],
        Boundaries::PerAxis { y, z, .. } => {
            let stated = [true, y.is_some(), z.is_some()];
            AXIS_NAMES.into_iter().enumerate().filter(|own| stated[own.0]).collect()
        }
    };
    let has_ends = |own: &usize| law.rate_of(*own).is_none() && !law.is_given(*own);
    for (variable, (axis, along)) in iproduct!((0..names.len()).filter(has_ends), axes) {
        let [low, high] = [0, 1].map(|side| {
            law.end(variable, axis, side).map_or("none".to_owned(), |own| own.text(&names))
        });
        let both = if low == high { low.clone() } else { format!("{low}, then {high}") };
        lines.push(format!("  ends of {} along {along}: {both}", names[variable]));
        json["ends"][&names[variable]][along] = json!([low, high]);
    }
}

fn equation(law: &Law) -> Report {
    let (accuracy, scheme) = match law.scheme {
        Scheme::Best => (json!("best"), "the best that suits the equation and the grid".into()),
        Scheme::Spectral => (json!("spectral"), "Fourier derivatives on each periodic axis".into()),
        Scheme::Limited => (json!("limited"), "limited fluxes of order 2".into()),
        Scheme::Central => {
            (json!(law.accuracy), format!("central differences of order {}", law.accuracy))
        }
    };
    let mut lines = vec![format!("an equation\n{law}"), format!("  scheme: {scheme}")];
    let mut json = json!({ "kind": "equation", "terms": law.named_terms(), "boundary": law.boundary, "accuracy": accuracy, "parameters": {} });
    ends(law, &mut lines, &mut json);
    let axes = |chosen: [bool; 3]| izip!(AXIS_NAMES, chosen).filter(|own| own.1).map(|own| own.0);
    let inputs = law.symbols.iter().filter(|own| own.role == Role::Input);
    for (key, listed) in [
        ("centred", axes(law.centred).collect_vec()),
        ("repeated_end", axes(law.repeated_end).collect()),
        ("inputs", inputs.map(|own| &*own.name).collect()),
    ] {
        lines.extend((!listed.is_empty()).then(|| format!("  {key}: {}", listed.join(", "))));
        json[key] = json!(listed);
    }
    for (variable, own) in law.parameters() {
        let (name, key) = (&law.names()[variable], if own.is_guess { "guess" } else { "value" });
        let per = [(Per::Sample, "sample"), (Per::Point, "point")].into_iter();
        let per = per.filter(|kind| kind.0 == own.per).map(|kind| kind.1).next();
        let shown = |values: &[f64]| match values.iter().minmax() {
            MinMaxResult::MinMax(low, high) => format!("from {low} to {high}"),
            _ => values.iter().join(""),
        };
        let parts = [
            Some(format!("{key} {}", shown(&own.values))),
            (!own.std.is_empty()).then(|| format!("std {}", shown(&own.std))),
            per.map(|own| format!("one for each {own}")),
        ];
        lines.push(format!("  parameter {name}: {}", parts.iter().flatten().format(", ")));
        json["parameters"][name] = json!({ key: own.values, "std": own.std, "per": per });
    }
    Report::new(lines.join("\n"), json)
}

impl Inspect {
    pub fn run(self, context: &Context) -> Result<Report> {
        let path = &self.file;
        match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "safetensors" | "checkpoint" | "old" => model(path),
            "toml" => Ok(equation(&self.reading.law(path)?)),
            "" if !path.exists() => Ok(equation(&self.reading.law(path)?)),
            _ if is_table(path) => table(path),
            _ => self.data(context).or_else(|error| model(path).map_err(|_| error)),
        }
    }

    fn data(&self, context: &Context) -> Result<Report> {
        let (file, layout) = (DataFile::open(&self.file)?, self.reading.layout());
        let mut json = json!({ "format": file.format(), "skipped": file.skipped(), "arrays": {} });
        let mut lines = vec![file.format().to_owned()];
        for (name, shape, dimensions) in file.arrays() {
            let axes = if dimensions.is_empty() {
                String::new()
            } else {
                format!(" over {}", dimensions.join(", "))
            };
            lines.push(format!("  {name} {shape:?}{axes}"));
            json["arrays"][name] = json!(shape);
        }
        lines.extend(file.skipped().iter().map(|name| match file.may_name_samples(name) {
            true => format!("  {name}: text"),
            false => format!("  {name}: not plain numbers, so passed over"),
        }));
        if lines.len() > LISTED_ARRAYS {
            let more = lines.split_off(LISTED_ARRAYS).len();
            lines.push(format!("  and {more} more"));
        }
        let outcome = match file.holds_pairs(&layout) {
            true => file.pairs(&layout).map(|pairs| {
                lines.push(format!("read as pairs: {pairs}"));
                (json["kind"], json["samples"]) = ("pairs".into(), pairs.samples().into());
            }),
            false => file
                .dataset(&layout, context.progress())
                .and_then(|data| dataset(&data, &mut lines, &mut json)),
        };
        // The list of arrays helps most where the layout is not settled.
        let failure = outcome.err().map(|error| format!("{error:#}"));
        Ok(Report { text: lines.join("\n"), json, failure })
    }
}
