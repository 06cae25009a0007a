//! The report on a result, and its file.

use std::path::Path;

use anyhow::Result;
use fieldwright::data::LazyDataset;
use fieldwright::impute::Imputation;
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use super::context::Context;
use super::{Report, wrote};

/// What a user should know about a result.
pub fn describe<Estimate>(imputation: &Imputation<Estimate>, fields: &[String]) -> Vec<String> {
    let Imputation { failed_intervals, retried_draws, failed_draws, unlike, .. } = imputation;
    let noise = imputation.noise.as_ref().map(|levels| {
        let levels =
            fields.iter().zip(levels).map(|(name, level)| format!("{level:.1e} in {name}"));
        format!("noise, with what the model misses: {}", levels.format(", "))
    });
    let percent = 100.0 * failed_intervals;
    let lines = [
        imputation.plan.as_ref().map(ToString::to_string),
        noise,
        (percent > 0.0).then(|| format!("{percent:.2}% of the solver's intervals failed, and did not guide their step")),
        (*retried_draws > 0).then(|| format!("{retried_draws} draws were made again with weaker guidance")),
        (*failed_draws > 0).then(|| format!("the solver failed on {failed_draws} refined draws")),
        (!unlike.is_empty()).then(|| format!("warning: the readings of samples {unlike:?} are unlike anything in the history, so the expected error and the spread may not hold")),
    ];
    lines.into_iter().flatten().collect()
}

/// Writes the result, and reports on it with the keys of `json` too.
pub fn save(
    imputation: &Imputation<LazyDataset<'_>>,
    path: &Path,
    context: &Context,
    mut json: Value,
) -> Result<Report> {
    let Imputation { estimate, plan, .. } = imputation;
    context.on_lead(|| estimate.save(path))?;
    json["method"] = json!(plan.as_ref().map(|plan| plan.method));
    json["expected_relative_l2"] = json!(plan.as_ref().map(|plan| plan.expected));
    json["rehearsal"] = json!(plan.as_ref().map(|plan| {
        json!({ "linear_gaussian": plan.linear_gaussian, "draws": plan.draws, "refined": plan.refined })
    }));
    let noise = imputation.noise.as_ref().map(|levels| estimate.fields.iter().zip(levels));
    json["noise"] = json!(noise.map(IndexMap::<_, _>::from_iter));
    json["unlike_history"] = json!(imputation.unlike);
    json["failed_intervals"] = json!(imputation.failed_intervals);
    json["retried_draws"] = json!(imputation.retried_draws);
    json["failed_draws"] = json!(imputation.failed_draws);
    Ok(Report::new(
        [describe(imputation, &estimate.fields), vec![wrote(path, estimate)]].concat().join("\n"),
        json,
    ))
}
