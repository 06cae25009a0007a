//! Finds the array `mask`, which marks the cells that exist.

use anyhow::Result;
use itertools::{Itertools, izip};

use super::axes::{Axis, Order};
use crate::data::array::Array;
use crate::data::formats::Variable;

/// `mask` as `[x, y]`, if it is zeros and ones over the space of a `field` that has this `order`.
pub(super) fn over_space(
    mask: &Variable<'static>,
    field: &Variable<'_>,
    order: &Order,
) -> Result<Option<Array<'static>>> {
    let Some(axes) = axes(mask, field, order).filter(|_| mask.imaginary.is_none()) else {
        return Ok(None);
    };
    let idle = mask.real.shape().iter().positions(|&extent| extent == 1).rev();
    let array = idle.fold(mask.real.clone(), |array, place| array.at(place, 0));
    let array = array.permuted((0..axes.len()).sorted_by_key(|&place| axes[place]).collect());
    Ok(array.values()?.iter().all(|&flag| flag == 0.0 || flag == 1.0).then_some(array))
}

/// What each long axis of `mask` is, if together they are the field's space.
fn axes(mask: &Variable<'_>, field: &Variable<'_>, order: &Order) -> Option<Vec<Axis>> {
    let in_space = |(axis, &extent): (&Option<Axis>, &usize)| {
        axis.filter(|axis| matches!(axis, Axis::X | Axis::Y)).map(|axis| (axis, extent))
    };
    let space = izip!(order, field.real.shape()).filter_map(in_space).collect_vec();
    let long = mask.real.shape().iter().copied().filter(|&extent| extent > 1).collect_vec();
    // Without names, the lengths tell, and on a square the order is the field's.
    let (named, has_time) = match mask.dimensions.is_empty() || field.dimensions.is_empty() {
        true => (None, mask.real.shape() == field.real.shape() && order.contains(&Some(Axis::T))),
        false => {
            let axis = |name| order[field.dimensions.iter().position(|own| own == name)?];
            let named = mask.dimensions.iter().filter_map(axis).collect_vec();
            let has_time = named.contains(&Axis::T);
            (Some(named), has_time)
        }
    };
    let orders = space.iter().copied().permutations(space.len()).filter(|_| !has_time);
    let fits = |(axes, extents): &(Vec<Axis>, Vec<usize>)| {
        *extents == long && named.as_ref().is_none_or(|named| named == axes)
    };
    orders.map(|own| own.into_iter().unzip()).find(fits).map(|(axes, _)| axes)
}
