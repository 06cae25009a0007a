//! Describes one pass to `terms.wgsl`: its loads, its arithmetic and its stores.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::code::{Code, Form, Operand, Value};
use super::schedule::Known;
use crate::pde::space::{Id, Mesh, Node, Taps, Uniform};

/// What the template takes. Stores and sums refer to steps, steps to loads, and loads to sources.
#[derive(PartialEq, Eq, Hash, serde::Serialize)]
pub(super) struct Description {
    pub sources: usize,
    pub loads: Vec<(usize, [usize; 3])>,
    pub steps: Vec<(&'static str, Json)>,
    stores: Vec<usize>,
    /// Those among its sources, and then its results, that are half transformed.
    pub halves: Vec<usize>,
    sums: Vec<(usize, usize)>,
}

#[derive(Default)]
struct Pass {
    /// The nodes that it reads from slots.
    sources: IndexSet<Id>,
    /// Each is of a source, at an offset in words that has been wrapped to be positive.
    loads: IndexSet<(usize, [usize; 3])>,
    steps: IndexSet<(&'static str, Json)>,
}

impl Pass {
    fn step(&mut self, op: &'static str, operands: Json) -> usize {
        self.steps.insert_full((op, operands)).0
    }

    /// The strip of `source` that is `offset` from the invocation's own.
    fn tap(&mut self, (mesh, word): (&Mesh, usize), source: Id, offset: [isize; 3]) -> usize {
        let (source, last) = (self.sources.insert_full(source).0, mesh.axes.len() - 1);
        let part = |point: isize| {
            let wrapped = |axis: usize| {
                let own = offset[axis] + if axis == last { point } else { 0 };
                own.rem_euclid(mesh.axes[axis].size as isize) as usize
            };
            let [x, y, z] = mesh.in_three(0, wrapped);
            (self.loads.insert_full((source, [x, y, z / word])).0, z % word)
        };
        let parts = (0..mesh.strip as isize).map(part).collect_vec();
        self.step("tap", json!(parts))
    }

    /// A stencil as a sum of differences, which keep their digits in f32 where a sum of weighted
    /// values would not. Opposite weights go together, and the others are taken from the largest.
    fn stencil(&mut self, layout: (&Mesh, usize), source: Id, taps: &Taps) -> usize {
        let by_size = taps.iter().sorted_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
        let mut left = by_size
            .map(|(offset, weight)| (self.tap(layout, source, *offset), weight.0))
            .collect_vec();
        let (mut terms, mut alone) = (Vec::new(), Vec::new());
        while !left.is_empty() {
            let (tap, weight) = left.remove(0);
            match left.iter().position(|own| (own.1 + weight).abs() < 1e-12) {
                Some(other) => terms.push((weight, tap, Some(left.remove(other).0))),
                None => alone.push((tap, weight)),
            }
        }
        let total: f64 = alone.iter().map(|own| own.1).sum();
        if let Some((centre, _)) = alone.pop() {
            terms.extend(alone.into_iter().map(|(tap, weight)| (weight, tap, Some(centre))));
            terms.extend((total.abs() > 1e-9).then_some((total, centre, None)));
        }
        self.step("stencil", json!(terms))
    }
}

impl Code<'_> {
    /// A pass that stores `outputs`, of which the `halves` go on into a transform, and adds up `sums`.
    pub fn pass(
        &mut self,
        (outputs, halves): (&[Id], &[Id]),
        sums: &[(usize, Id)],
        known: &Known,
        at: f64,
    ) -> Vec<Value> {
        let mesh = &self.machine.system.mesh;
        let (layout, mut pass, mut steps) =
            ((mesh, self.word()), Pass::default(), HashMap::<Id, usize>::new());
        let all = outputs.iter().copied().chain(sums.iter().map(|own| own.1)).collect_vec();
        let is_loaded =
            |id: Id| known.contains_key(&id) && !matches!(self.graph[id], Node::Uniform(_));
        let nodes = self
            .graph
            .needed_by(&all, |id| is_loaded(id) || matches!(self.graph[id], Node::Stencil(..)));
        for (id, is_loaded) in nodes.into_iter().map(|id| (id, is_loaded(id))).collect_vec() {
            let step = match self.graph[id].clone() {
                _ if is_loaded => pass.tap(layout, id, [0; 3]),
                Node::Stencil(taps, source) => pass.stencil(layout, source, &taps),
                Node::Point(op, arguments) => {
                    pass.step(op, json!(arguments.iter().map(|own| steps[own]).collect_vec()))
                }
                Node::Index(axis) => pass.step("index", json!(axis + 3 - mesh.axes.len())),
                Node::Uniform(Uniform::Scalar(number)) => {
                    pass.step("scalar", json!((number, false)))
                }
                Node::Uniform(Uniform::ScalarSeed(number)) => {
                    pass.step("scalar", json!((number, true)))
                }
                Node::Uniform(Uniform::Clock(name)) => pass.step("clock", json!(name)),
                Node::Uniform(Uniform::Constant(value)) => {
                    pass.step("constant", json!(self.constant(id, value.0)))
                }
                other => unreachable!("{other:?} is not in a slot"),
            };
            steps.insert(id, step);
        }
        let values = outputs.iter().map(|_| self.value()).collect_vec();
        self.halves.extend(
            outputs.iter().zip(&values).filter(|own| halves.contains(own.0)).map(|own| *own.1),
        );
        let slots =
            pass.sources.iter().map(|own| known[own]).chain(values.iter().copied()).collect_vec();
        let halves = slots.iter().positions(|own| self.halves.contains(own)).collect_vec();
        let twiddles =
            (!halves.is_empty()).then(|| Operand::Number(self.factors(0, Default::default())));
        let description = Description {
            halves,
            sources: pass.sources.len(),
            loads: pass.loads.iter().copied().collect(),
            steps: pass.steps.iter().cloned().collect(),
            stores: outputs.iter().map(|own| steps[own]).collect(),
            sums: sums.iter().map(|(scalar, own)| (*scalar, steps[own])).collect(),
        };
        self.summed.extend(sums.iter().map(|own| own.0));
        let operands = [self.number(at)]
            .into_iter()
            .chain(slots.into_iter().map(Operand::Slot))
            .chain(twiddles)
            .collect();
        let work = 8 * pass.loads.len() + 2 * mesh.strip * pass.steps.len();
        let number = self.passes.insert_full(description).0;
        self.sweep(&format!("pass{number}"), operands, [mesh.cells() / mesh.strip, work]);
        self.mark(Form::Pass(number, at));
        values
    }

    /// Where a constant is among the tables. The shader holds only that, so it serves any units.
    fn constant(&mut self, id: Id, value: f64) -> usize {
        let place = self.encoded.constants.get(&id).copied().unwrap_or_else(|| self.table([value]));
        self.encoded.constants.insert(id, place);
        place
    }
}
