//! Tables with a row for each point: `[sample,] t, x, [y, [z,]] FIELD...`.

mod frames;
mod header;
mod labels;
mod names;
mod numbers;
mod readings;
mod rows;

use std::path::Path;

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct, izip};
use ndarray::ArrayD;
use serde::Serialize;

use super::array::Array;
use super::formats::{Contents, Variable, ending};
use super::{AXIS_NAMES, LazyDataset, write_atomically};
use rows::{Row, Table};

/// A table is a dataset only if it has a row for at least one in so many points of its grid.
const SPARSEST: usize = 1000;
const MOST_POINTS: usize = 1 << 27;

/// Whether the file of this name holds a table.
pub fn is_table(path: &Path) -> bool {
    ["csv", "tsv", "txt"].contains(&&*ending(path))
}

/// What a table holds, as far as that can be said without a history.
#[derive(Clone, Debug, Serialize)]
pub struct TableSummary {
    /// The number of trajectories.
    pub samples: usize,
    /// The least and greatest value, and the number of values, of each axis and field.
    pub columns: indexmap::IndexMap<String, (f64, f64, usize)>,
}

fn coordinate(row: &Row, axis: usize) -> f64 {
    axis.checked_sub(1).map_or(row.time, |axis| row.place[axis])
}

impl TableSummary {
    /// Reads the table that `bytes` hold.
    pub fn of(bytes: &[u8]) -> Result<Self> {
        let Table { fields, axes, samples, rows, .. } = Table::read(bytes, None)?;
        let names =
            ["t"].iter().chain(&AXIS_NAMES[..axes]).map(|&axis| axis.to_owned()).chain(fields);
        let mut columns = names.map(|name| (name, (f64::NAN, f64::NAN, 0))).collect_vec();
        for row in &rows {
            let values = row.values.iter().map(|&(field, value)| (1 + axes + field, value));
            for (column, value) in
                (0..=axes).map(|axis| (axis, coordinate(row, axis))).chain(values)
            {
                let (least, greatest, count) = columns[column].1;
                columns[column].1 = (value.min(least), value.max(greatest), count + 1);
            }
        }
        Ok(Self { samples, columns: columns.into_iter().collect() })
    }
}

fn in_memory(values: ArrayD<f64>, dimensions: &[String]) -> Variable<'static> {
    Variable { dimensions: dimensions.to_vec(), ..Array::owning(values).into() }
}

/// A table as arrays on the grid that its rows span, with NaN where it has none.
pub(super) fn contents(bytes: &[u8]) -> Result<Contents> {
    let Table { fields, axes, samples, labels, rows } = Table::read(bytes, None)?;
    let along = |axis| {
        rows.iter().map(|row| coordinate(row, axis)).sorted_by(f64::total_cmp).dedup().collect_vec()
    };
    let grid = (0..=axes).map(along).collect_vec();
    let shape = [samples].into_iter().chain(grid.iter().map(Vec::len)).collect_vec();
    let size = shape.iter().fold(fields.len(), |size, &extent| size.saturating_mul(extent));
    ensure!(
        size <= MOST_POINTS.min(SPARSEST * rows.len()),
        "its rows are not on a grid; only reconstruct and impute take scattered readings"
    );
    let mut values = vec![ArrayD::from_elem(shape, f64::NAN); fields.len()];
    for row in &rows {
        let index = |(axis, all): (usize, &Vec<f64>)| {
            all.partition_point(|&own| own < coordinate(row, axis))
        };
        let place =
            [row.sample].into_iter().chain(grid.iter().enumerate().map(index)).collect_vec();
        for &(field, value) in &row.values {
            let earlier = std::mem::replace(&mut values[field][&place[..]], value);
            ensure!(
                earlier.is_nan() || earlier == value,
                "line {}: its point is repeated with another value",
                row.line
            );
        }
    }
    let dimensions = ["sample", "t"]
        .iter()
        .chain(&AXIS_NAMES[..axes])
        .map(|&axis| axis.to_owned())
        .collect_vec();
    let mut contents = Contents { format: "CSV", ..Default::default() };
    if !labels.samples.is_empty() {
        contents.texts.insert("sample".to_owned(), labels.samples);
    }
    for (axis, values) in izip!(&dimensions[1..], &grid) {
        let attributes = labels.attributes.get(axis).cloned().unwrap_or_default();
        let variable = in_memory(ndarray::arr1(values).into_dyn(), std::slice::from_ref(axis));
        contents.variables.insert(axis.clone(), Variable { attributes, ..variable });
    }
    contents
        .variables
        .extend(izip!(fields, values).map(|(name, own)| (name, in_memory(own, &dimensions))));
    Ok(contents)
}

/// Writes a row for each point that has a value, with the spread if there is one.
pub(super) fn write(path: &Path, data: &LazyDataset<'_>) -> Result<()> {
    let LazyDataset { grid, fields, .. } = data;
    write_atomically(path, |file| {
        for name in fields {
            ensure!(
                !name.starts_with(names::FORMULA_SIGNS),
                "a spreadsheet would run '{name}' as a formula; rename it with --field NEW=OLD"
            );
        }
        ensure!(data.draws.is_none(), "a table cannot hold draws; use .npz or .nc");
        let samples = match data.labels.sample_names(data.samples()) {
            Some(all) => all.iter().map(|name| names::cell(name)).collect_vec(),
            None => (0..data.samples()).map(|sample| sample.to_string()).collect(),
        };
        ensure!(samples.iter().all_unique(), "two samples share a name; use .npz or .nc");
        let separator = if ending(path) == "tsv" { b'\t' } else { b',' };
        let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(file);
        let axes = ["sample", "t"]
            .iter()
            .chain(&AXIS_NAMES[..grid.space.len()])
            .map(|&axis| axis.to_owned());
        let spreads = data.spread.iter().flat_map(|_| fields).map(|name| format!("{name}_std"));
        table.write_record(axes.chain(fields.clone()).chain(spreads))?;
        for (sample, (frame, time)) in iproduct!(0..data.samples(), grid.times.iter().enumerate()) {
            let read = |all: &Array<'_>| all.clone().at(0, sample).at(0, frame).values();
            let parts: Vec<_> =
                [&data.values].into_iter().chain(&data.spread).map(read).try_collect()?;
            for (point, place) in grid.space.iter().multi_cartesian_product().enumerate() {
                let values =
                    parts.iter().flat_map(|part| &part[point * fields.len()..][..fields.len()]);
                if values.clone().any(|value| !value.is_nan()) {
                    let cell = |value: &f64| {
                        if value.is_nan() { String::new() } else { format!("{value:?}") }
                    };
                    let cells = [time].into_iter().chain(place).chain(values).map(cell);
                    table.write_record([samples[sample].clone()].into_iter().chain(cells))?;
                }
            }
        }
        Ok(table.flush()?)
    })
}
