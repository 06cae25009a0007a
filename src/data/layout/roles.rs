//! Sorts a file's arrays into coordinates, fields and those that lie over space alone.

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};

use super::axes::{Axis, Clues, GRID, Order};
use super::coordinates::{Coordinates, axis_of_dimension};
use super::{Layout, maps};
use crate::data::formats::{Contents, Variable, short_name};

/// Some arrays, each with its new name and its name in the file.
pub(super) type Picked = Vec<(String, String)>;

pub(super) struct Roles {
    /// The coordinates of each axis of the grid.
    pub known: Vec<Coordinates>,
    pub fields: Picked,
    /// The maps that the user picked.
    pub maps: Picked,
    /// That of the first field.
    pub order: Order,
}

/// The arrays that may be fields, if the user picks none.
fn candidates(contents: &Contents, known: &[Coordinates]) -> Result<Picked> {
    let is_companion = |name: &str| {
        let owner = name.strip_suffix("_std").or(name.strip_suffix("_draws"));
        owner.is_some_and(|owner| contents.variables.contains_key(owner))
    };
    let candidates = contents.variables.iter().filter(|(name, own)| {
        own.real.shape().len() > 1
            && !own.is_auxiliary
            && !is_companion(name)
            && !known.iter().any(|own| own.array() == Some(name))
    });
    // Where axes have names, what lacks some of them is a map or a parameter.
    let fields = candidates.max_set_by_key(|(_, own)| match own.dimensions.is_empty() {
        true => own.real.long_axes().min(2),
        false => own.real.long_axes(),
    });
    ensure!(
        !fields.is_empty(),
        "it holds no array over both time and space, only {}",
        contents.names()
    );
    Ok(fields.into_iter().map(|(name, _)| (short_name(name).to_owned(), name.clone())).collect())
}

impl Layout {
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
        let named = field.dimensions.iter().map(|name| axis_of_dimension(contents, name));
        let mut clues = Clues {
            shape: field.real.shape(),
            known: izip!(GRID, known).filter_map(length).collect(),
            named: named.collect(),
            has_usual_order: !contents.is_matlab,
        };
        clues.keep_z_for_volumes();
        if !self.axes.is_empty() {
            // Named dimensions bring their own coordinates to whichever axis they are given.
            clues.known.retain(|_| field.dimensions.is_empty());
            return clues.given(&self.axes);
        }
        if clues.named.contains(&Some(Axis::T)) {
            return clues.by_name().filter(|order| !order.contains(&Some(Axis::Draw))).with_context(|| {
                let names = field.dimensions.join(", ");
                format!("its fields have the dimensions {names}, but space has one to three axes; say which is sample, t, x, y and z with --axes")
            });
        }
        clues.by_length()
    }

    /// The `fields` without those that lie over their space alone, and the order of the first.
    fn without_maps(
        &self,
        contents: &Contents,
        mut fields: Picked,
        known: &[Coordinates],
    ) -> Result<(Picked, Order)> {
        let variable = |(_, name): &(String, String)| &contents.variables[name];
        let axes = |own: &&Variable<'_>| (own.real.long_axes(), own.real.shape().len());
        let widest = fields.iter().map(variable).rev().max_by_key(axes).expect("there is a field");
        let outcome = self.order(contents, widest, known);
        if let Ok(order) = &outcome {
            let is_map = |own: &Variable<'static>| {
                !std::ptr::eq(own, widest) && maps::axes(own, widest, order).is_some()
            };
            fields.retain(|own| !is_map(variable(own)));
        }
        let first = variable(&fields[0]);
        ensure!(first.real.size() > 0, "'{}' is empty", fields[0].1);
        let order = self.order(contents, first, known).or_else(|error| outcome.and(Err(error)))?;
        Ok((fields, order))
    }

    fn roles_under(&self, contents: &Contents, mut known: Vec<Coordinates>) -> Result<Roles> {
        // A line along y, at one x, is read as a line along x. So it is with a plane in a volume.
        for axis in [2, 1, 2] {
            if matches!(&known[axis..], [Coordinates::Listed { values, .. }, Coordinates::Listed { .. }, ..] if values.len() == 1)
            {
                known.swap(axis, axis + 1);
            }
        }
        let pick = |(new, name): &(String, String)| {
            let new = if new == name { short_name(new) } else { new };
            anyhow::Ok((new.to_owned(), contents.find(name)?.to_owned()))
        };
        let asked: Picked = self.fields.iter().map(pick).try_collect()?;
        let usual =
            candidates(contents, &known).and_then(|own| self.without_maps(contents, own, &known));
        let are_all_maps = |(fields, order): &(Picked, Order)| {
            let field = &contents.variables[&fields[0].1];
            asked
                .iter()
                .all(|(_, own)| maps::axes(&contents.variables[own], field, order).is_some())
        };
        let (fields, order) = match asked.is_empty() || usual.as_ref().is_ok_and(are_all_maps) {
            true => usual?,
            false => self.without_maps(contents, asked.clone(), &known)?,
        };
        let maps = asked.into_iter().filter(|own| !fields.contains(own)).collect();
        Ok(Roles { known, fields, maps, order })
    }

    pub(super) fn roles(&self, contents: &Contents) -> Result<Roles> {
        for (axis, _) in &self.coordinates {
            ensure!(GRID.contains(&axis.parse()?), "only t, x, y and z have coordinates");
        }
        let mut known: Vec<_> =
            GRID.iter().map(|&axis| Coordinates::find(self, contents, axis, None)).try_collect()?;
        let outcome = self.roles_under(contents, known.clone());
        let z = std::mem::replace(&mut known[3], Coordinates::Unknown);
        let Some(z) = z.array().filter(|_| self.given(Axis::Z).is_none()) else { return outcome };
        let is_along_z = |Roles { known, order, .. }: &Roles| {
            izip!(GRID, known)
                .any(|(axis, own)| order.contains(&Some(axis)) && own.array() == Some(z))
        };
        if outcome.as_ref().is_ok_and(is_along_z) {
            return outcome;
        }
        // The array that could have been coordinates is a height, say: a field or a map.
        match self.roles_under(contents, known) {
            Ok(roles) if outcome.is_ok() || !roles.order.contains(&Some(Axis::Z)) => Ok(roles),
            other => outcome.and(other),
        }
    }
}
