//! The ways in which HDF5 files commonly arrange trajectories, turned into plain named arrays.

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use itertools::{Itertools, izip};

use super::{Contents, Variable, Variables, short_name};
use crate::data::AXIS_NAMES;
use crate::data::array::Array;

/// A group's name without its digits, and their number.
fn numbered(group: &str) -> Option<(String, u128)> {
    let (digits, rest): (String, String) = group.chars().partition(char::is_ascii_digit);
    Some((rest, digits.parse().ok()?))
}

/// Numbered groups that hold the same arrays are samples, in the order of their numbers.
pub(super) fn join_samples(mut contents: Contents) -> Contents {
    let mut groups: IndexMap<_, Variables<'static>> = IndexMap::new();
    let mut others = Variables::new();
    for (name, variable) in &contents.variables {
        match name.split_once('/').and_then(|(group, inner)| Some((numbered(group)?, inner))) {
            Some((key, inner)) => {
                groups.entry(key).or_default().insert(inner.into(), variable.clone())
            }
            None => others.insert(name.clone(), variable.clone()),
        };
    }
    groups.sort_keys();
    let outline = |((kind, _), group): (&(String, u128), &Variables<'static>)| {
        let arrays = group
            .iter()
            .map(|(name, own)| (name.clone(), own.real.shape().to_vec(), own.imaginary.is_some()));
        (kind.clone(), arrays.sorted().collect_vec())
    };
    if groups.is_empty() || !groups.iter().map(outline).all_equal() {
        return contents;
    }
    for (name, first) in &groups[0] {
        let join = |part: fn(&Variable<'static>) -> Option<Array<'static>>| {
            let all: Vec<_> =
                groups.values().map(|group| part(&group[name])).collect::<Option<_>>()?;
            Some(Array::stack(all.len(), first.real.shape(), move |sample| all[sample].clone()))
        };
        let mut joined = first.clone();
        joined.real = join(|own| Some(own.real.clone())).expect("each has a real part");
        joined.imaginary = join(|own| own.imaginary.clone());
        if !joined.dimensions.is_empty() {
            joined.dimensions.insert(0, "sample".to_owned());
        }
        others.insert(name.clone(), joined);
    }
    contents.variables = others;
    Contents { format: "HDF5 with a group per sample", ..contents }
}

fn dimensions(space: usize) -> Vec<String> {
    ["sample", "t"].iter().chain(&AXIS_NAMES[..space]).map(|&axis| axis.to_owned()).collect()
}

/// PDEBench's fields are `[sample, t, space...]`, perhaps with channels after that.
pub(super) fn pdebench(mut contents: Contents) -> Contents {
    let has = |axis: &&&str| {
        let names = [format!("{axis}-coordinate"), format!("grid/{axis}")];
        names.iter().any(|name| contents.variables.contains_key(name))
    };
    let (space, variables) = (AXIS_NAMES.iter().take_while(has).count(), &mut contents.variables);
    let name = ["tensor", "data"].into_iter().find(|&name| variables.contains_key(name));
    // Its Darcy flow is pairs, whose solution has one frame.
    if let (Some(nu), Some(tensor)) = (variables.get("nu"), variables.get("tensor"))
        && let ([samples, x, y], solution) = (nu.real.shape(), tensor.real.shape())
        && solution == [*samples, 1, *x, *y]
    {
        let pair = [("input", nu.clone()), ("output", tensor.clone().map(|own| own.at(1, 0)))];
        variables
            .extend(pair.map(|(name, own)| (name.to_owned(), own.map(|own| own.repeated(3, 1)))));
        return contents;
    }
    let frames = variables
        .values()
        .find_map(|own| own.real.shape().get(1).filter(|_| own.real.shape().len() > 2).copied());
    // Its solvers leave one more time than frames.
    if let (Some(times), Some(frames)) = (variables.get_mut("t-coordinate"), frames)
        && times.real.shape() == [frames + 1]
    {
        times.real = times.real.clone().sliced(0, 0..frames);
    }
    if let Some(field) = name.and_then(|name| variables.get_mut(name)).filter(|_| space > 0)
        && field.real.shape().len() == space + 3
    {
        field.dimensions = [dimensions(space), vec!["field".to_owned()]].concat();
    }
    contents
}

/// A field of The Well on all `extents` of the grid. Along an axis that it does not vary on, it has
/// no index, one, or all of them.
fn on_whole_grid(
    field: &Variable<'static>,
    varies: &[bool],
    extents: &[usize],
) -> Variable<'static> {
    let has_every_axis = field.real.shape().len() >= extents.len();
    let widen = |mut array: Array<'static>, axis: usize| {
        if array.shape().starts_with(extents) || axis > array.shape().len() {
            return array;
        }
        if has_every_axis && array.shape().get(axis) == Some(&1) {
            array = array.at(axis, 0);
        }
        array.repeated(axis, extents[axis])
    };
    field.clone().map(|array| varies.iter().positions(|varies| !varies).fold(array, widen))
}

/// The Well says along which axes each field varies. Vectors and tensors become their components.
pub(super) fn the_well(contents: Contents, space: &[&str]) -> Result<Contents> {
    ensure!((1..=3).contains(&space.len()), "it has {} axes of space", space.len());
    let mut variables = Variables::new();
    for (axis, name) in izip!(&dimensions(space.len())[1..], ["time"].iter().chain(space)) {
        variables.insert(axis.clone(), contents.get(&format!("dimensions/{name}"))?.clone());
    }
    let varies = |field: &Variable<'_>, key: &str, index: usize| {
        field.attributes.get(key).and_then(|flags| flags.lines().nth(index)) != Some("0")
    };
    let fields = contents.variables.iter().filter_map(|(name, field)| {
        let order = (0..3).find(|order| name.starts_with(&format!("t{order}_fields/")))?;
        Some((short_name(name), field, order))
    });
    let first_extent = |field: &Variable<'_>| field.real.shape().first().copied();
    let varying = fields.clone().filter(|(_, field, _)| varies(field, "sample_varying", 0));
    let samples = varying.filter_map(|(_, field, _)| first_extent(field)).max().unwrap_or(1);
    let extents = variables.values().map(|own| own.real.shape().last().copied().unwrap_or(1));
    let extents = [samples].into_iter().chain(extents).collect_vec();

    for (name, field, order) in fields {
        let in_space = (0..space.len()).map(|axis| varies(field, "dim_varying", axis));
        let flags = ["sample_varying", "time_varying"].map(|key| varies(field, key, 0));
        let whole =
            on_whole_grid(field, &flags.into_iter().chain(in_space).collect_vec(), &extents);
        let inner = whole.real.shape().strip_prefix(&extents[..]).map(<[usize]>::to_vec);
        let count = space.len().pow(order as u32);
        let inner =
            inner.filter(|inner| inner.iter().product::<usize>() == count).with_context(|| {
                format!("'{name}' has shape {:?}, but its grid is {extents:?}", field.real.shape())
            })?;
        let suffixes =
            (0..order).map(|_| AXIS_NAMES[..space.len()].iter()).multi_cartesian_product();
        let places = inner.iter().map(|&extent| 0..extent).multi_cartesian_product();
        for (suffix, place) in izip!(suffixes, places) {
            let part = |own: Array<'static>| {
                place.iter().fold(own, |own, &index| own.at(extents.len(), index))
            };
            let name = if count > 1 {
                format!("{name}_{}", suffix.iter().join(""))
            } else {
                name.to_owned()
            };
            let (dimensions, is_auxiliary) = (dimensions(space.len()), !flags[1]);
            let own = Variable { dimensions, is_auxiliary, ..whole.clone().map(part) };
            // What is the same in every sample and frame is also a map.
            if is_auxiliary && !flags[0] && own.real.size() > 0 {
                let mut map = own.clone().map(|array| array.at(0, 0).at(0, 0));
                map.dimensions.drain(..2);
                variables.insert(format!("maps/{name}"), map);
            }
            variables.insert(name, own);
        }
    }
    Ok(Contents { format: "HDF5 in the layout of The Well", variables, ..contents })
}
