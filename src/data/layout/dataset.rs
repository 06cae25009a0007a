//! A file's arrays as trajectories of fields.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use itertools::{Itertools, izip};

use super::axes::{Axis, GRID, Order, arranged};
use super::coordinates::{self, Coordinates, of_dimension};
use super::maps::OverSpace;
use super::roles::{Picked, Roles};
use super::{Layout, real_parts, samples};
use crate::data::array::Array;
use crate::data::formats::{Contents, Variable};
use crate::data::{Grid, Labels, LazyDataset};
use crate::progress::Progress;

/// The attributes that still hold for a result.
const KEPT: [&str; 5] = ["units", "long_name", "standard_name", "calendar", "axis"];
const MOST_FIELDS: usize = 1000;

/// The order of `other`'s axes, given that of `field`. Draws have one more, after the first.
fn order_like(other: &Variable<'_>, field: &Variable<'_>, order: &Order) -> Option<Order> {
    let (shape, known) = (other.real.shape(), field.real.shape());
    if other.dimensions.is_empty() || field.dimensions.is_empty() {
        let is_usual = order.first() == Some(&Some(Axis::Sample)) && order.is_sorted();
        let has_draws = is_usual && shape.len() > 1 && [&shape[..1], &shape[2..]].concat() == known;
        let with_draws = || [&order[..1], &[Some(Axis::Draw)], &order[1..]].concat();
        return (shape == known).then(|| order.clone()).or(has_draws.then(with_draws));
    }
    let axis = |(name, &extent): (&String, &usize)| match field
        .dimensions
        .iter()
        .position(|own| own == name)
    {
        Some(place) => (known[place] == extent).then_some(order[place]),
        None if name == Axis::Draw.name() => Some(Some(Axis::Draw)),
        None => (extent == 1).then_some(None),
    };
    let own: Order = izip!(&other.dimensions, shape).map(axis).collect::<Option<_>>()?;
    let is_whole = order.iter().flatten().all(|&axis| own.contains(&Some(axis)));
    (is_whole && own.iter().flatten().all_unique()).then_some(own)
}

impl Layout {
    pub(in crate::data) fn dataset(
        &self,
        contents: &Contents,
        progress: &dyn Progress,
    ) -> Result<LazyDataset<'static>> {
        let mut roles = self.roles(contents)?;
        let field = &contents.variables[&roles.fields[0].1];
        let mut labels = Labels::default();
        for (axis, dimension) in izip!(&roles.order, &field.dimensions) {
            let Some(axis) = axis.filter(|&axis| axis != Axis::Field) else { continue };
            labels.axes.push((axis.name().to_owned(), dimension.clone()));
            if let (Some(number), Some(own)) =
                (GRID.iter().position(|&own| own == axis), of_dimension(contents, dimension))
            {
                roles.known[number] = Coordinates::find(self, contents, axis, Some(own))?;
            }
        }
        let OverSpace { mut mask, mut maps } = roles.mask_and_maps(contents, progress)?;
        let Roles { known, fields: picked, order, .. } = roles;
        let is_used = |name: &str| {
            known.iter().any(|own| own.array() == Some(name))
                || picked.iter().any(|(_, own)| own == name)
                || matches!(name, "sample" | "mask")
        };
        let spare = contents
            .variables
            .iter()
            .filter(|(name, own)| !is_used(name) && own.dimensions.is_empty());
        let dimension = labels.name("sample").to_owned();
        let mut keep = |owner: &str, attributes: &BTreeMap<String, String>| {
            let mut kept = attributes.clone();
            kept.retain(|key, _| KEPT.contains(&&**key));
            labels.attributes.extend((!kept.is_empty()).then(|| (owner.to_owned(), kept)));
        };

        let (fields, mut arrays) = fields(contents, &picked, &order)?;
        let sources = maps.iter().map(|(name, (source, _))| (name, source));
        for (name, source) in picked.iter().map(|(name, source)| (name, source)).chain(sources) {
            keep(name, &contents.variables[source].attributes);
        }
        let extents = arrays[0].as_ref().expect("there are values").shape().to_vec();
        let mut change =
            |place: usize, change: &dyn Fn(Array<'static>, usize) -> Array<'static>| {
                for (array, has_draws) in izip!(&mut arrays, [false, false, true]) {
                    *array = array
                        .take()
                        .map(|own| change(own, place + usize::from(has_draws && place > 0)));
                }
                if let Some(axis) = place.checked_sub(2) {
                    for own in mask.iter_mut().chain(maps.values_mut().map(|own| &mut own.1)) {
                        *own = change(own.clone(), axis);
                    }
                }
            };
        if extents[0] > 1 && Axis::is_vertical(&dimension) && self.axes.is_empty() {
            progress.note(&format!(
                "'{dimension}' counts the samples; only an evenly spaced third axis of space is z"
            ));
        }
        let kept = self.kept(Axis::Sample, extents[0])?;
        change(0, &|array, place| array.sliced(place, kept));
        let names = samples::names(contents, &dimension, extents[0], progress)?;
        let samples = (0..kept.count).filter_map(|at| names.get(kept.at(at)).cloned()).collect();
        let (mut axes, mut descending) = (Vec::new(), Vec::new());
        for (place, axis, known) in izip!(1..extents.len() - 1, GRID, &known) {
            let all = known.complete(axis, extents[place], spare.clone(), progress)?;
            let kept = self.kept(axis, extents[place])?;
            let mut values = (0..kept.count).map(|index| all[kept.at(index)]).collect_vec();
            coordinates::check(axis, &values)?;
            change(place, &|array, place| array.sliced(place, kept));
            if values[0] > values[kept.count - 1] {
                values.reverse();
                change(place, &Array::flipped);
                descending.push(axis.name().to_owned());
            }
            if let Coordinates::Listed { attributes, .. } = known {
                keep(axis.name(), attributes);
            }
            axes.push(values);
        }
        let [values, spread, draws] = arrays;
        let maps = maps.into_iter().map(|(name, (_, own))| anyhow::Ok((name, own.values()?)));
        let data = LazyDataset {
            grid: Grid { times: axes.remove(0), space: axes },
            fields,
            labels: Labels { descending, samples, maps: maps.try_collect()?, ..labels },
            values: values.expect("there are values"),
            spread,
            draws,
        };
        let exists = mask.map(|mask| mask.values()).transpose()?.unwrap_or_default();
        Ok(data.with_mask(&exists.iter().map(|&flag| flag == 0.0).collect_vec()))
    }
}

/// The fields' names, and their values, spread and draws side by side in a dataset's order.
fn fields(
    contents: &Contents,
    picked: &Picked,
    order: &Order,
) -> Result<(Vec<String>, [Option<Array<'static>>; 3])> {
    let first = &contents.variables[&picked[0].1];
    // The real fields in one array, if its axes are as those of the first.
    let parts = |new: &str, name: &str, has_draws: bool| {
        let Some(variable) = contents.variables.get(name) else { return Ok(None) };
        let own = order_like(variable, first, order)
            .filter(|own| own.contains(&Some(Axis::Draw)) == has_draws);
        let Some(own) = own else { return Ok(None) };
        let variable = variable.clone().map(|array| arranged(array, &own));
        if !own.contains(&Some(Axis::Field)) {
            return real_parts(new, variable).map(Some);
        }
        let (last, count) =
            variable.real.shape().iter().copied().enumerate().next_back().expect("it has axes");
        ensure!(count <= MOST_FIELDS, "it has {count} fields, and the limit is {MOST_FIELDS}");
        let channel = |index| {
            real_parts(&format!("{new}_{index}"), variable.clone().map(|own| own.at(last, index)))
        };
        (0..count).map(channel).flatten_ok().try_collect().map(Some)
    };
    let gather = |suffix: &str| -> Result<Option<(Vec<String>, Vec<Array<'static>>)>> {
        let all = picked
            .iter()
            .map(|(new, name)| parts(new, &format!("{name}{suffix}"), suffix == "_draws"));
        Ok(all.collect::<Result<Option<Vec<_>>>>()?.map(|all| all.into_iter().flatten().unzip()))
    };
    let Some((names, values)) = gather("")? else {
        let shape = |(_, name): &(String, String)| {
            format!("{name} {:?}", contents.variables[name].real.shape())
        };
        bail!(
            "its arrays differ in shape ({}); pick some with --field",
            picked.iter().take(40).map(shape).join(", ")
        );
    };
    ensure!(names.iter().all_unique(), "two fields share a name; rename them with --field NEW=OLD");
    let companion = |suffix: &str| {
        let fits = |(_, own): &(_, Vec<Array<'_>>)| {
            own.len() == names.len() && own.iter().map(Array::shape).all_equal()
        };
        anyhow::Ok(gather(suffix)?.filter(fits).map(|(_, parts)| Array::side_by_side(parts)))
    };
    let arrays = [Some(Array::side_by_side(values)), companion("_std")?, companion("_draws")?];
    Ok((names, arrays))
}
