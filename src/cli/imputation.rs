//! The report on a result, and its file.

use std::path::Path;

use anyhow::Result;
use fieldwright::assimilate::Rejected;
use fieldwright::data::LazyDataset;
use fieldwright::impute::Imputation;
use fieldwright::pde::{Parameter, Per};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use super::context::Context;
use super::{Report, wrote};

const MOST_LISTED: usize = 20;

/// Row-major `values` as arrays within arrays, or as a number if they have no `shape`.
fn nested(values: &[f64], shape: &[usize]) -> Value {
    match shape {
        [] => json!(values[0]),
        [count, inner @ ..] => {
            values.chunks(values.len() / count).map(|own| nested(own, inner)).collect()
        }
    }
}

/// A line for a parameter, or one for each sample, which has a `name`.
fn estimates(
    (symbol, parameter): &(String, Parameter),
    name: impl Fn(&usize) -> String,
) -> Vec<String> {
    let Parameter { per, values, std, .. } = parameter;
    let estimate = |at: usize| {
        format!("{symbol} = {:.4e}, with a standard error of {:.1e}", values[at], std[at])
    };
    let range = |all: &[f64], digits: usize| {
        let (least, most) = all.iter().minmax().into_option().expect("there are values");
        format!("{least:.digits$e} to {most:.digits$e}")
    };
    match per {
        Per::All => vec![estimate(0)],
        Per::Sample if values.len() <= MOST_LISTED => (0..values.len())
            .map(|at| format!("in sample {}, {}", name(&at), estimate(at)))
            .collect(),
        _ => vec![format!(
            "{symbol} = {}, with standard errors of {}; --json lists them",
            range(values, 3),
            range(std, 1)
        )],
    }
}

/// What a user should know about a result.
pub fn describe<Estimate>(
    imputation: &Imputation<Estimate>,
    fields: &[String],
    names: &[String],
) -> Vec<String> {
    let Imputation { failed_intervals, retried_draws, failed_draws, unlike, rejected, .. } =
        imputation;
    let name = |sample: &usize| names.get(*sample).cloned().unwrap_or(sample.to_string());
    let noise = imputation.noise.as_ref().map(|levels| {
        let levels =
            fields.iter().zip(levels).map(|(name, level)| format!("{level:.1e} in {name}"));
        format!("noise, with what the model misses: {}", levels.format(", "))
    });
    let percent = 100.0 * failed_intervals;
    let lines = [
        imputation.plan.as_ref().map(ToString::to_string),
        imputation.expected.map(|error| format!("expected relative L2 error: {error:.1e}")),
        noise,
        (percent > 0.0).then(|| format!("{percent:.2}% of the solver's intervals failed, and did not guide their step")),
        (*retried_draws > 0).then(|| format!("{retried_draws} draws were made again with weaker guidance")),
        (*failed_draws > 0).then(|| format!("the solver failed on {failed_draws} members of the ensemble")),
        (!unlike.is_empty()).then(|| format!("notice: the readings of samples {} are unlike the history, so they are followed with less help from it", unlike.iter().map(name).format(", "))),
    ];
    let set_aside = rejected.iter().take(MOST_LISTED).map(
        |Rejected { sample, line, t, place, field, value }| {
            let line =
                line.map_or(format!("sample {}", name(sample)), |line| format!("line {line}"));
            format!("set aside as a gross error: {line}, {field} = {value} at t = {t}, {place:?}")
        },
    );
    let more = rejected
        .len()
        .checked_sub(MOST_LISTED)
        .filter(|&own| own > 0)
        .map(|own| format!("and {own} more, which --json lists"));
    let parameters = imputation.parameters.iter().flat_map(|own| estimates(own, name));
    lines.into_iter().flatten().chain(parameters).chain(set_aside).chain(more).collect()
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
    json["method"] = json!(plan.as_ref().map(|plan| plan.choice.estimator.method));
    json["expected_relative_l2"] = json!(imputation.expected);
    let scores = plan.iter().flat_map(|plan| &plan.choice.scores);
    json["cross_validation"] =
        scores.map(|(method, rmse)| json!({ "method": method, "rmse": rmse })).collect();
    json["rejected"] = json!(imputation.rejected);
    let parameter = |(name, own): &(String, Parameter)| {
        let shape = match own.per {
            Per::All => Vec::new(),
            Per::Sample => vec![own.values.len()],
            Per::Point => estimate.grid.points(),
        };
        (
            name.clone(),
            json!({ "value": nested(&own.values, &shape), "std": nested(&own.std, &shape) }),
        )
    };
    json["parameters"] = Value::Object(imputation.parameters.iter().map(parameter).collect());
    let noise = imputation.noise.as_ref().map(|levels| estimate.fields.iter().zip(levels));
    json["noise"] = json!(noise.map(IndexMap::<_, _>::from_iter));
    json["unlike_history"] = json!(imputation.unlike);
    json["failed_intervals"] = json!(imputation.failed_intervals);
    json["retried_draws"] = json!(imputation.retried_draws);
    json["failed_draws"] = json!(imputation.failed_draws);
    Ok(Report::new(
        [
            describe(imputation, &estimate.fields, &estimate.labels.samples),
            vec![wrote(path, estimate)],
        ]
        .concat()
        .join("\n"),
        json,
    ))
}
