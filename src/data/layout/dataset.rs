//! A file's arrays as trajectories of fields.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use itertools::{Itertools, izip};

use super::axes::{Axis, Clues, Order, arranged};
use super::coordinates::{self, Coordinates, axis_of_dimension, of_dimension};
use super::{Layout, mask, real_parts, samples};
use crate::data::array::Array;
use crate::data::formats::{Contents, Variable, short_name};
use crate::data::{Grid, Labels, LazyDataset};
use crate::progress::Progress;

const GRID: [Axis; 3] = [Axis::T, Axis::X, Axis::Y];
/// The attributes that still hold for a result.
const KEPT: [&str; 5] = ["units", "long_name", "standard_name", "calendar", "axis"];
const MOST_FIELDS: usize = 1000;

/// The arrays that are to be fields, each with its new name and its name in the file.
type Picked = Vec<(String, String)>;

fn holds(known: &[Coordinates], array: &str) -> bool {
    known.iter().any(|own| matches!(own, Coordinates::Listed { name, .. } if name == array))
}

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
        Some(place) => Some(order[place]).filter(|_| known[place] == extent),
        None if name == Axis::Draw.name() => Some(Some(Axis::Draw)),
        None => (extent == 1).then_some(None),
    };
    let own: Order = izip!(&other.dimensions, shape).map(axis).collect::<Option<_>>()?;
    let is_whole = order.iter().flatten().all(|&axis| own.contains(&Some(axis)));
    (is_whole && own.iter().flatten().all_unique()).then_some(own)
}

impl Layout {
    fn picked(&self, contents: &Contents, known: &[Coordinates]) -> Result<Picked> {
        if !self.fields.is_empty() {
            let pick = |(new, name): &(String, String)| {
                let new = if new == name { short_name(new) } else { new };
                Ok((new.to_owned(), contents.find(name)?.to_owned()))
            };
            return self.fields.iter().map(pick).collect();
        }
        let is_companion = |name: &str| {
            let owner = name.strip_suffix("_std").or(name.strip_suffix("_draws"));
            owner.is_some_and(|owner| contents.variables.contains_key(owner))
        };
        let candidates = contents.variables.iter().filter(|(name, own)| {
            own.real.shape().len() > 1
                && !own.is_auxiliary
                && !is_companion(name)
                && !holds(known, name)
        });
        // Where axes have names, what lacks some of them is a mask or a parameter.
        let fields = candidates.max_set_by_key(|(_, own)| match own.dimensions.is_empty() {
            true => own.real.long_axes().min(2),
            false => own.real.long_axes(),
        });
        ensure!(
            !fields.is_empty(),
            "it holds no array over both time and space, only {}",
            contents.names()
        );
        Ok(fields
            .into_iter()
            .map(|(name, _)| (short_name(name).to_owned(), name.clone()))
            .collect())
    }

    fn order(
        &self,
        contents: &Contents,
        field: &Variable<'_>,
        known: &[Coordinates],
    ) -> Result<Order> {
        let length = |(axis, own): (Axis, &Coordinates)| match own {
            Coordinates::Listed { values, .. } => Some((axis, Some(values.len()))),
            Coordinates::Regular { .. } => Some((axis, None)),
            Coordinates::Unknown => None,
        };
        let mut clues = Clues {
            shape: field.real.shape(),
            known: izip!(GRID, known).filter_map(length).collect(),
            named: field.dimensions.iter().map(|name| axis_of_dimension(contents, name)).collect(),
            has_usual_order: !contents.is_matlab,
        };
        if !self.axes.is_empty() {
            // Named dimensions bring their own coordinates to whichever axis they are given.
            clues.known.retain(|_| field.dimensions.is_empty());
            return clues.given(&self.axes);
        }
        if clues.named.contains(&Some(Axis::T)) {
            return clues.by_name().filter(|order| !order.contains(&Some(Axis::Draw))).with_context(|| {
                let names = field.dimensions.join(", ");
                format!("its fields have the dimensions {names}, but space has one or two axes; say which is sample, t, x and y with --axes")
            });
        }
        clues.by_length()
    }

    /// The array `mask` as `[x, y]`, if it marks cells. Then it is taken out of the `picked`.
    fn mask(
        &self,
        contents: &Contents,
        picked: &mut Picked,
        known: &[Coordinates],
    ) -> Result<Option<Array<'static>>> {
        let Ok(name) = contents.find("mask") else { return Ok(None) };
        let others = picked.iter().filter(|(_, own)| own != name).cloned().collect_vec();
        let is_asked_for = !self.fields.is_empty() && others.len() < picked.len();
        let Some((_, field)) = others.first().filter(|_| !is_asked_for) else { return Ok(None) };
        let field = &contents.variables[field];
        let Ok(order) = self.order(contents, field, known) else { return Ok(None) };
        let mask = mask::over_space(&contents.variables[name], field, &order)?;
        if mask.is_some() {
            *picked = others;
        }
        Ok(mask)
    }

    pub(in crate::data) fn dataset(
        &self,
        contents: &Contents,
        progress: &dyn Progress,
    ) -> Result<LazyDataset<'static>> {
        for (axis, _) in &self.coordinates {
            ensure!(GRID.contains(&axis.parse()?), "only t, x and y have coordinates");
        }
        let mut known: Vec<_> =
            GRID.iter().map(|&axis| Coordinates::find(self, contents, axis, None)).try_collect()?;
        let mut picked = self.picked(contents, &known)?;
        // A line along y, at one x, is read as a line along x.
        if matches!(&known[1..], [Coordinates::Listed { values, .. }, Coordinates::Listed { .. }] if values.len() == 1)
        {
            known.swap(1, 2);
        }
        let mut mask = self.mask(contents, &mut picked, &known)?;
        let field = &contents.variables[&picked[0].1];
        ensure!(field.real.size() > 0, "'{}' is empty", picked[0].1);
        let order = self.order(contents, field, &known)?;
        let mut labels = Labels::default();
        for (axis, dimension) in izip!(&order, &field.dimensions) {
            let Some(axis) = axis.filter(|&axis| axis != Axis::Field) else { continue };
            labels.axes.push((axis.name().to_owned(), dimension.clone()));
            if let (Some(number), Some(own)) =
                (GRID.iter().position(|&own| own == axis), of_dimension(contents, dimension))
            {
                known[number] = Coordinates::find(self, contents, axis, Some(own))?;
            }
        }
        let is_used = |name: &str| {
            holds(&known, name)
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
        for (name, source) in &picked {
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
                    mask = mask.take().map(|own| change(own, axis));
                }
            };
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
        let data = LazyDataset {
            grid: Grid { times: axes.remove(0), space: axes },
            fields,
            labels: Labels { descending, samples, ..labels },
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
