//! What a file calls its axes and fields, and their units.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, NaiveDate, NaiveDateTime};
use serde::{Deserialize, Serialize};

/// Names and attributes that are carried from a netCDF input to the results. Others have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    /// Each axis (`sample`, `t`, `x` or `y`) with its name, in the file's order.
    pub axes: Vec<(String, String)>,
    /// The attributes, such as `units`, of each axis and field.
    pub attributes: BTreeMap<String, BTreeMap<String, String>>,
}

fn date(text: &str) -> Option<NaiveDateTime> {
    let text = text.trim().trim_end_matches("UTC").trim_end();
    let with_zone = DateTime::parse_from_rfc3339(text).map(|date| date.naive_utc());
    let text = text.replace('T', " ");
    let forms = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"];
    let with_time = forms.iter().find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok());
    with_zone.ok().or(with_time).or(text.parse::<NaiveDate>().ok().map(NaiveDateTime::from))
}

impl Labels {
    /// The file's name for `axis`.
    pub fn name<'a>(&'a self, axis: &'a str) -> &'a str {
        self.axes.iter().find(|(own, _)| own == axis).map_or(axis, |(_, name)| name)
    }

    fn attribute(&self, owner: &str, key: &str) -> Option<&str> {
        self.attributes.get(owner)?.get(key).map(String::as_str)
    }

    /// Fails if both give units for something, and those differ. Times may differ in their origin.
    pub fn check_same_units(&self, other: &Labels) -> Result<()> {
        for owner in self.attributes.keys() {
            let units = [self, other].map(|labels| labels.attribute(owner, "units"));
            if let [Some(ours), Some(theirs)] = units.map(|units| units?.split(" since ").next()) {
                ensure!(ours == theirs, "{owner} is in {ours} in one and in {theirs} in the other");
            }
        }
        Ok(())
    }

    /// A time that is written as a number or an ISO date.
    pub fn time(&self, text: &str) -> Result<f64> {
        if let Some(number) = text.parse().ok().filter(|number: &f64| number.is_finite()) {
            return Ok(number);
        }
        let moment =
            date(text).with_context(|| format!("'{text}' is not a number or an ISO date"))?;
        let units = self.attribute("t", "units").and_then(|units| units.split_once(" since "));
        let (unit, origin) = units.and_then(|(unit, origin)| Some((unit, date(origin)?))).context(
            "dates need a history whose times have units such as 'days since 2000-01-01'; give numbers",
        )?;
        let calendar = self.attribute("t", "calendar").unwrap_or("standard");
        ensure!(
            calendar == "standard" || calendar.ends_with("gregorian"),
            "dates do not suit the history's {calendar} calendar; give numbers"
        );
        let seconds = match unit.trim().to_lowercase().trim_end_matches('s') {
            "second" => 1.0,
            "minute" => 60.0,
            "hour" => 3600.0,
            "day" => 86400.0,
            _ => bail!("dates cannot be turned into {unit}; give numbers"),
        };
        Ok((moment - origin).as_seconds_f64() / seconds)
    }
}
