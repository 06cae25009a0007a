//! Pictures of problems, their solutions and the errors of predictions.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use itertools::{Itertools, iproduct};
use ndarray::{Array2, ArrayD, ArrayView3, Axis, Ix3, s};

use super::panel::{Colours, Mark, Panel, Place, render};
use super::{shown, write_gif, write_png};
use crate::data::Pairs;

/// Two channels are a mesh's coordinates if this share of its cells turn the same way.
const SAME_TURN: f64 = 0.99;

/// What to draw: a row of panels for each sample.
#[derive(Clone, Copy)]
pub struct PairFigure<'a> {
    /// The pairs, or the prediction that the truth is compared with.
    pub pairs: &'a Pairs,
    /// Adds panels of the truth and the error.
    pub truth: Option<&'a Pairs>,
    /// The samples to show. If empty, the first few.
    pub samples: &'a [usize],
    /// The channel of the output to show. By default the last.
    pub channel: Option<usize>,
}

/// A sample as `[x, y, channel]`. A line has one y, and a volume is cut through its middle.
fn plane(array: &ArrayD<f64>, sample: usize) -> ArrayView3<'_, f64> {
    let mut view = array.index_axis(Axis(0), sample);
    match *view.shape() {
        [_, _] => view.insert_axis_inplace(Axis(1)),
        [_, _, depth, _] => view.index_axis_inplace(Axis(2), depth / 2),
        _ => {}
    }
    view.into_dimensionality::<Ix3>().expect("pairs have one to three axes of space")
}

/// The corners of each cell between the nodes of a mesh.
fn cells((across, up): (usize, usize)) -> impl Iterator<Item = [[usize; 2]; 4]> {
    iproduct!(1..across, 1..up).map(|(i, j)| [[i - 1, j - 1], [i, j - 1], [i, j], [i - 1, j]])
}

/// The first two channels as places, if there are two.
fn places(values: ArrayView3<'_, f64>) -> Option<Array2<Place>> {
    (values.dim().2 > 1).then(|| values.map_axis(Axis(2), |channels| (channels[0], channels[1])))
}

fn is_mesh(nodes: &Array2<Place>) -> bool {
    let turn = |corners: [[usize; 2]; 4]| {
        let [a, b, c, d] = corners.map(|corner| nodes[corner]);
        ((c.0 - a.0) * (d.1 - b.1) - (c.1 - a.1) * (d.0 - b.0)).partial_cmp(&0.0)
    };
    let mut turns = cells(nodes.dim()).map(turn).counts();
    let all = turns.values().sum::<usize>() as f64;
    turns.retain(|turn, _| turn.is_some_and(|turn| turn.is_ne()));
    turns.values().any(|&count| count as f64 >= SAME_TURN * all)
}

/// Draws `values` at the `nodes` of a mesh or a cloud, or else on a grid or along a line.
fn marks(values: &Array2<f64>, nodes: Option<&Array2<Place>>, line: &[f64]) -> Vec<Mark> {
    match (nodes, values.dim()) {
        (Some(nodes), (_, 1)) => {
            nodes.iter().zip(values).map(|(&at, &v)| Mark::Dot(at, v)).collect()
        }
        (None, (_, 1)) => line.iter().zip(values).map(|(&x, &v)| Mark::Dot((x, v), v)).collect(),
        (Some(nodes), extents) => {
            let mean = |corners: [[usize; 2]; 4]| corners.iter().map(|&at| values[at] / 4.0).sum();
            cells(extents)
                .map(|corners| Mark::Cell(corners.map(|at| nodes[at]), mean(corners)))
                .collect()
        }
        (None, (_, up)) => Mark::blocks(line, &indices(up), values.t().into_dyn()),
    }
}

fn indices(count: usize) -> Vec<f64> {
    (0..count).map(|index| index as f64).collect()
}

impl PairFigure<'_> {
    /// Writes a PNG, or under a name that ends in `.gif` an animation through the output's channels.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let truth = self.truth.map(|truth| self.pairs.counterpart(truth)).transpose()?;
        let samples = shown(self.samples, self.pairs.samples(), 1)?;
        let channels = self.pairs.output.as_ref().map_or(1, Pairs::channels);
        let channel = self.channel.unwrap_or(channels.saturating_sub(1));
        ensure!(channel < channels, "the output has only {channels} channels, from 0");
        let image = |channel| {
            let rows = samples.iter().map(|&sample| self.row(truth, sample, channel)).collect_vec();
            ensure!(!rows[0].is_empty(), "there are only points, and no values to draw");
            render(&rows)
        };
        match path.extension().map(|ending| ending.to_string_lossy().to_lowercase()).as_deref() {
            Some("png") => write_png(path, &image(channel)?),
            Some("gif") => write_gif(path, &(0..channels).map(image).collect::<Result<Vec<_>>>()?),
            _ => bail!("cannot write {}: a picture's name ends in .png or .gif", path.display()),
        }
    }

    fn row(&self, truth: Option<&ArrayD<f64>>, sample: usize, channel: usize) -> Vec<Panel> {
        let Pairs { input, output, spread, points } = self.pairs;
        let points = points.as_ref().or(self.truth.and_then(|truth| truth.points.as_ref()));
        let (input, points) = (plane(input, sample), points.map(|points| plane(points, sample)));
        let nodes = points.map_or_else(|| places(input).filter(is_mesh), places);
        let line =
            points.map_or(indices(input.dim().0), |points| points.slice(s![.., 0, 0]).to_vec());

        let pick =
            |array: &ArrayD<f64>| plane(array, sample).index_axis(Axis(2), channel).to_owned();
        let (truth, output, spread) =
            (truth.map(pick), output.as_ref().map(pick), spread.as_ref().map(pick));
        let shared = Colours::spanning(truth.iter().chain(&output).flatten().copied());
        let error = output.as_ref().zip(truth.as_ref()).map(|(output, truth)| output - truth);
        let compared = truth.is_some() || spread.is_some();
        let columns = [
            ("input", input.axis_iter(Axis(2)).next_back().map(|last| last.to_owned()), None),
            ("truth", truth, Some(shared)),
            (if compared { "prediction" } else { "output" }, output, Some(shared)),
            ("error", error, None),
            ("spread", spread, None),
        ];
        let panel = |(name, values, colours): (&str, Option<Array2<f64>>, Option<Colours>)| {
            let values = values?;
            let which = if name == "input" { input.dim().2 - 1 } else { channel };
            Some(Panel {
                title: format!("{name}: channel {which}, sample {sample}"),
                axes: ["x", if nodes.is_none() && values.ncols() == 1 { "value" } else { "y" }],
                marks: marks(&values, nodes.as_ref(), &line),
                colours: colours.unwrap_or_else(|| Colours::spanning(values.iter().copied())),
            })
        };
        columns.into_iter().filter_map(panel).collect()
    }
}
