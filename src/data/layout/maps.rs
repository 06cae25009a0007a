//! Finds the arrays over space alone: `mask`, which marks the cells that exist, and the maps.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::{Itertools, izip};

use super::axes::{Axis, GRID, Order};
use super::coordinates::vector;
use super::real_parts;
use super::roles::Roles;
use crate::data::array::Array;
use crate::data::formats::{Contents, Variable, short_name};
use crate::progress::Progress;

/// Each has the axes `[x, y, z]`, or the first of those.
#[derive(Default)]
pub(super) struct OverSpace {
    pub mask: Option<Array<'static>>,
    /// By their new names, with their names in the file.
    pub maps: IndexMap<String, (String, Array<'static>)>,
}

impl Roles {
    fn over_space(&self, contents: &Contents, name: &str) -> Option<Variable<'static>> {
        let variable = &contents.variables[name];
        let axes = axes(variable, &contents.variables[&self.fields[0].1], &self.order)?;
        let idle = variable.real.shape().iter().positions(|&extent| extent == 1);
        let order = (0..axes.len()).sorted_by_key(|&place| axes[place]).collect_vec();
        Some(variable.clone().map(|array| {
            idle.clone().rev().fold(array, |own, place| own.at(place, 0)).permuted(order.clone())
        }))
    }

    /// Whether the array `name` lists coordinates or samples, or is a mesh grid.
    fn is_of_an_axis(&self, contents: &Contents, name: &str) -> bool {
        let has = |axis: Axis| axis == Axis::Sample || self.order.contains(&Some(axis));
        // A capital T is a temperature.
        let is_named = Axis::called(short_name(name)).is_some_and(has) && short_name(name) != "T";
        izip!(GRID, &self.known).any(|(axis, own)| has(axis) && own.array() == Some(name))
            || (is_named && vector(name, &contents.variables[name]).is_ok_and(|own| own.is_some()))
    }

    /// The mask, and the maps that the user picked or else all of them.
    pub(super) fn mask_and_maps(
        &self,
        contents: &Contents,
        progress: &dyn Progress,
    ) -> Result<OverSpace> {
        let mut found = OverSpace::default();
        let is_picked = |name: &str| self.fields.iter().chain(&self.maps).any(|own| own.1 == name);
        let mask = contents.find("mask").ok().filter(|name| !is_picked(name));
        if let Some(Variable { real, imaginary: None, .. }) =
            mask.and_then(|name| self.over_space(contents, name))
        {
            found.mask =
                real.values()?.iter().all(|&flag| flag == 0.0 || flag == 1.0).then_some(real);
        }
        let mask = mask.filter(|_| found.mask.is_some());
        let others = contents
            .variables
            .keys()
            .filter(|&name| self.maps.is_empty() && !is_picked(name) && mask != Some(name));
        let others = others.map(|name| (short_name(name).to_owned(), name.clone()));
        for (new, name) in self.maps.iter().cloned().chain(others) {
            let Some(variable) = self.over_space(contents, &name) else { continue };
            let is_a_field = self.fields.iter().any(|own| own.0 == new && own.1 == new);
            if !is_picked(&name) && (is_a_field || self.is_of_an_axis(contents, &name)) {
                continue;
            }
            let add = || -> Result<()> {
                for (new, array) in real_parts(&new, variable)? {
                    let is_taken =
                        found.maps.contains_key(&new) || self.fields.iter().any(|own| own.0 == new);
                    ensure!(
                        !is_taken,
                        "two arrays are called '{new}'; rename one with --field NEW=OLD"
                    );
                    found.maps.insert(new, (name.clone(), Array::owning(array.load()?)));
                }
                Ok(())
            };
            match add() {
                Err(cause) if !is_picked(&name) => {
                    progress.note(&format!("the map '{name}' is passed over: {cause:#}"))
                }
                outcome => outcome?,
            }
        }
        Ok(found)
    }
}

/// What each long axis of `array` is, if together they are the field's space.
pub(super) fn axes(array: &Variable<'_>, field: &Variable<'_>, order: &Order) -> Option<Vec<Axis>> {
    let in_space = |(axis, &extent): (&Option<Axis>, &usize)| {
        axis.filter(|axis| Axis::SPACE.contains(axis)).map(|axis| (axis, extent))
    };
    let space = izip!(order, field.real.shape()).filter_map(in_space).collect_vec();
    let long = array.real.shape().iter().copied().filter(|&extent| extent > 1).collect_vec();
    // Without names, the lengths tell, and on a square the order is the field's.
    let (named, has_time) = match array.dimensions.is_empty() || field.dimensions.is_empty() {
        true => (None, array.real.shape() == field.real.shape() && order.contains(&Some(Axis::T))),
        false => {
            let axis = |name| order[field.dimensions.iter().position(|own| own == name)?];
            let named = array.dimensions.iter().filter_map(axis).collect_vec();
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
