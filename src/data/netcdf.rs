//! netCDF, classic and 4. Dimensions have names, so the layout is read and not guessed.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use ndarray::{ArrayD, Axis};
use netcdf_reader::{NcFile, NcVariable};
use netcdf_writer::{NcAttrValue, NcFileBuilder, NcWriteFormat, NcWriteOptions};

use super::{Array, Arrays, Dataset, Labels, Layout};
use crate::progress::Progress;

/// The axes in a dataset's order, with the names that files give each.
const AXES: [(&str, &[&str]); 5] = [
    ("sample", &["sample", "member", "ensemble", "realization", "run", "trajectory"]),
    ("draw", &["draw"]),
    ("t", &["t", "time"]),
    ("x", &["x", "lon", "longitude"]),
    ("y", &["y", "lat", "latitude"]),
];
/// The attributes that still hold for a result.
const KEPT: [&str; 5] = ["units", "long_name", "standard_name", "calendar", "axis"];

fn text(variable: &NcVariable, key: &str) -> Option<String> {
    variable.attribute(key)?.value.as_string()
}

fn rank(axis: &str) -> Option<usize> {
    AXES.iter().position(|(own, _)| *own == axis)
}

/// The axis that a dimension's name or coordinate variable says it is.
fn named_axis(file: &NcFile, dimension: &str) -> Option<&'static str> {
    let attribute = |key: &str| text(file.variable(dimension).ok()?, key);
    let is_time = attribute("units").filter(|units| units.contains(" since ")).map(|_| "t".into());
    let clues =
        [Some(dimension.to_owned()), attribute("axis"), attribute("standard_name"), is_time];
    let axis = |clue: String| AXES.iter().find(|(_, names)| names.contains(&&*clue.to_lowercase()));
    clues.into_iter().flatten().find_map(axis).map(|(axis, _)| *axis)
}

/// The axis and name of each of a field's dimensions. One of length one that is no axis is left out.
fn axes_of(file: &NcFile, field: &NcVariable, given: &[String]) -> Result<Vec<(String, String)>> {
    let named = field.dimensions.iter().map(|d| (named_axis(file, &d.name), d));
    let named =
        named.filter(|(axis, d)| d.size > 1 || matches!(axis, Some("t" | "sample"))).collect_vec();
    let names = named.iter().map(|(_, dimension)| dimension.name.clone()).collect_vec();
    let mut axes = given.to_vec();
    if given.is_empty() {
        let usual = &["sample", "t", "x", "y"][usize::from(named.len() < 4)..];
        let mut spare =
            usual.iter().filter(|&&axis| named.iter().all(|(own, _)| *own != Some(axis)));
        axes.extend(
            named
                .iter()
                .filter_map(|(axis, _)| axis.or_else(|| spare.next().copied()))
                .map(String::from),
        );
        if !axes.contains(&"x".into()) {
            axes.iter_mut().filter(|axis| *axis == "y").for_each(|axis| *axis = "x".into());
        }
    }
    ensure!(
        axes.len() == names.len()
            && axes.iter().all_unique()
            && axes.iter().all(|axis| rank(axis).is_some())
            && ["t", "x"].iter().all(|axis| axes.contains(&axis.to_string())),
        "'{}' has the dimensions {}; say which is sample, t, x and y with --axes",
        field.name,
        names.join(", ")
    );
    Ok(axes.into_iter().zip(names).collect())
}

/// A variable's values as `[sample, draw, t, x, y]`, less the axes that it lacks but the first.
fn arranged(file: &NcFile, variable: &NcVariable, labels: &Labels) -> Result<ArrayD<f64>> {
    let mut values = file.read_variable_unpacked_masked(&variable.name)?;
    let mut ranks = Vec::new();
    for dimension in &variable.dimensions {
        let axis = labels.axes.iter().find(|(_, name)| *name == dimension.name);
        match rank(axis.map_or(&dimension.name, |(axis, _)| axis)) {
            Some(rank) if axis.is_some() || dimension.name == "draw" => ranks.push(rank),
            _ if dimension.size == 1 => values = values.index_axis_move(Axis(ranks.len()), 0),
            _ => bail!("'{}' has other dimensions; pick some fields with --field", variable.name),
        }
    }
    let values = values.permuted_axes((0..ranks.len()).sorted_by_key(|&i| ranks[i]).collect_vec());
    Ok(if ranks.contains(&0) { values } else { values.insert_axis(Axis(0)) })
}

pub(super) fn read(bytes: Vec<u8>, layout: &Layout, progress: &dyn Progress) -> Result<Dataset> {
    let file = NcFile::from_vec(bytes).context("it is not a whole netCDF file")?;
    let (variables, mut layout) = (file.variables()?, layout.clone());
    if layout.fields.is_empty() {
        let is_companion = |name: &str| {
            let owner = name.strip_suffix("_std").or(name.strip_suffix("_draws"));
            owner.is_some_and(|owner| file.variable(owner).is_ok())
                || variables.iter().any(|other| text(other, "bounds").as_deref() == Some(name))
        };
        let fields = variables.iter().filter(|v| v.dimensions.len() > 1 && !is_companion(&v.name));
        let fields = fields.max_set_by_key(|v| v.dimensions.iter().filter(|d| d.size > 1).count());
        layout.fields = fields.iter().map(|v| (v.name.clone(), v.name.clone())).collect();
    }
    let variable = |name: &str| {
        let names = variables.iter().map(|variable| &variable.name);
        file.variable(name)
            .ok()
            .with_context(|| format!("it has no '{name}', only {}", names.format(", ")))
    };
    let first = &layout.fields.first().context("it holds no variable over time and space")?.1;
    let mut labels =
        Labels { axes: axes_of(&file, variable(first)?, &layout.axes)?, ..Default::default() };

    let mut arrays = Arrays::new();
    let mut add =
        |name: &str, real| arrays.insert(name.to_owned(), Array { real, imaginary: None });
    for (_, name) in &layout.fields {
        add(name, arranged(&file, variable(name)?, &labels)?);
        let companions = ["_std", "_draws"].map(|suffix| file.variable(&format!("{name}{suffix}")));
        for companion in companions.into_iter().flatten() {
            add(&companion.name, arranged(&file, companion, &labels)?);
        }
    }
    let coordinates =
        labels.axes.iter().filter(|(axis, name)| axis != "sample" && file.variable(name).is_ok());
    layout.coordinates = coordinates.cloned().chain(layout.coordinates).collect();
    for (_, name) in layout.coordinates.iter().filter(|(_, name)| file.variable(name).is_ok()) {
        add(name, file.read_variable_unpacked_masked(name)?);
    }
    for (owner, name) in layout.coordinates.iter().chain(&layout.fields) {
        let kept = |key: &str| Some((key.to_owned(), text(file.variable(name).ok()?, key)?));
        labels.attributes.insert(owner.clone(), KEPT.into_iter().filter_map(kept).collect());
    }
    let has_y = labels.axes.iter().any(|(axis, _)| axis == "y");
    layout.axes =
        ["sample", "t", "x", "y"][..3 + usize::from(has_y)].iter().map(|&a| a.into()).collect();
    Ok(Dataset { labels, ..layout.arrange(arrays, false, progress)? })
}

/// Writes the classic format, with the names, order and attributes that the labels hold.
pub(super) fn write(writer: &mut impl Write, data: &Dataset) -> Result<()> {
    let Dataset { grid, labels, .. } = data;
    let mut axes = AXES[..3 + grid.space.len()].iter().map(|(axis, _)| *axis).collect_vec();
    let place = |axis: &str| labels.axes.iter().position(|(own, _)| own == axis);
    let has_samples = data.samples() > 1 || labels.axes.is_empty() || place("sample").is_some();
    axes.sort_by_key(|axis| place(axis));

    let mut file = NcFileBuilder::new();
    let draws = data.draws.as_ref().map_or(0, |draws| draws.shape()[1]);
    let extents = [vec![data.samples() * usize::from(has_samples), draws], grid.extents()].concat();
    let mut dimensions = Vec::new();
    for axis in axes {
        let rank = rank(axis).expect("the axis is listed");
        if extents[rank] > 0 {
            dimensions.push((rank, file.add_dimension(labels.name(axis), extents[rank] as u64)?));
        }
    }
    let mut add =
        |name: &str, owner: &str, ranks: &[usize], values: ndarray::ArrayViewD<'_, f64>| {
            let own = dimensions.iter().filter(|(rank, _)| ranks.contains(rank));
            let variable = file.add_variable::<f64>(name, &own.map(|(_, id)| *id).collect_vec())?;
            let attributes = labels.attributes.get(owner).into_iter().flatten();
            let is_owner = name == labels.name(owner);
            for (key, value) in attributes.filter(|(key, _)| is_owner || *key == "units") {
                file.add_variable_attribute(variable, key, NcAttrValue::Chars(value.clone()))?;
            }
            if ranks.len() > 1 {
                file.set_variable_fill_value(variable, f64::NAN)?;
            }
            let place = |i: usize| dimensions.iter().position(|(rank, _)| *rank == ranks[i]);
            let values =
                values.permuted_axes((0..ranks.len()).sorted_by_key(|&i| place(i)).collect_vec());
            file.write_variable(variable, &values.iter().copied().collect_vec())
        };
    for (rank, values) in (2..).zip([&grid.times].into_iter().chain(&grid.space)) {
        let axis = AXES[rank].0;
        add(labels.name(axis), axis, &[rank], ndarray::aview1(values).into_dyn())?;
    }
    for (name, field, values) in data.named_arrays() {
        let ranks = (0..extents.len()).filter(|&rank| rank != 1 || values.ndim() == extents.len());
        add(&name, field, &ranks.collect_vec(), values)?;
    }
    file.write(writer, NcWriteOptions { format: NcWriteFormat::AutoClassic })?;
    Ok(())
}
