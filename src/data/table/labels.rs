//! The names and units that a table's header gives, where no other file does.

use itertools::izip;

use super::header::{Column, name_and_unit};
use crate::data::{AXIS_NAMES, Labels};

/// Adds to `labels` what the `header` says of its `columns` and they do not.
pub(super) fn complete(
    labels: &mut Labels,
    header: &[String],
    columns: &[Option<Column>],
    fields: &[String],
) {
    let mut axes = Vec::new();
    for (cell, column) in izip!(header, columns) {
        let (name, unit) = name_and_unit(cell);
        let (owner, is_axis) = match *column {
            Some(Column::Time) => ("t", true),
            Some(Column::Place(axis)) => (AXIS_NAMES[axis], true),
            Some(Column::Field(field)) => (&*fields[field], false),
            _ => continue,
        };
        if let Some(unit) = unit {
            labels.suggest(owner, "units", unit);
        }
        if is_axis {
            axes.push((owner.to_owned(), name.to_owned()));
        }
    }
    // A file that names its axes names that of time.
    if !labels.axes.iter().any(|(axis, _)| axis == "t") {
        axes.sort_by_key(|(axis, _)| axis != "t");
        // So that a result with unusual names can be read again.
        axes.iter().for_each(|(axis, _)| labels.suggest(axis, "axis", &axis.to_uppercase()));
        labels.axes = axes;
    }
}
