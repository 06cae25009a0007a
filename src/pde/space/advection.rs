//! Upwinding, written as a dissipation in flux form that is in proportion to the waves' speed.
//!
//! The best scheme adds the eighth difference that makes a seventh-order upwind one. The limited
//! scheme adds Jameson's (1995) SLIP flux, under which no extremum of a single field can grow.

use anyhow::Result;
use itertools::{Itertools, iproduct};

use super::Builder;
use super::expressions::Site;
use super::graph::{Graph, Id, Taps};
use crate::pde::{End, Scheme, Sum};

/// How hard an open end pulls the waves that enter towards the data, as in summation by parts.
const PENALTY: f64 = 3.0;

fn taps(axis: usize, first: isize, weights: &[f64]) -> Taps {
    let offset = |own: isize| [0, 1, 2].map(|other| if other == axis { own } else { 0 });
    (first..).zip(weights).map(|(own, &weight)| (offset(own), weight.into())).collect()
}

/// The one of `a` and `b` that is nearer to zero, or zero if their signs differ.
fn minmod(graph: &mut Graph, a: Id, b: Id) -> Id {
    let zero = graph.constant(0.0);
    let [low, high] = ["min", "max"].map(|op| graph.apply(op, &[a, b]));
    let not_positive = graph.apply("min", &[high, zero]);
    graph.apply("max", &[low, not_positive])
}

impl Builder<'_> {
    /// The matrix A of u_t = A u_x, in cells for each unit of time.
    fn slopes(&mut self, axis: usize) -> Result<Vec<Vec<Id>>> {
        let (step, slopes) = (self.out.mesh.axes[axis].step, self.traits[axis].slopes.clone());
        let mut entry =
            |own: &Sum| self.expression(&own.map(|value| value / step), Site::default());
        slopes.iter().map(|row| row.iter().map(&mut entry).collect()).collect()
    }

    /// The mean of the eigenvalues of `a`, and how far they may be from it. For two fields it is exact.
    fn speeds(&mut self, a: &[Vec<Id>]) -> [Id; 2] {
        let (graph, count) = (self.graph(), a.len());
        let trace = graph.sum((0..count).map(|own| a[own][own]));
        let mean = graph.scaled(1.0 / count as f64, trace);
        let mut squares = Vec::new();
        for (i, j) in iproduct!(0..count, 0..count) {
            let [x, y] =
                [a[i][j], a[j][i]].map(|own| if i == j { graph.sub(own, mean) } else { own });
            squares.push(graph.mul(x, y));
        }
        let sum = graph.sum(squares);
        let (half, tiny) = (graph.scaled(0.5, sum), graph.constant(1e-30));
        let square = graph.apply("max", &[half, tiny]);
        [mean, graph.apply("sqrt", &[square])]
    }

    /// The speed of the fastest wave that carries `field`, if any does.
    fn fastest(&mut self, field: usize, axis: usize) -> Result<Option<Id>> {
        let (slopes, is_coupled) = (&self.traits[axis].slopes, self.traits[axis].is_coupled);
        if slopes[field].iter().chain(slopes.iter().map(|row| &row[field])).all(Sum::is_zero) {
            return Ok(None);
        }
        let a = self.slopes(axis)?;
        let own = self.graph().apply("abs", &[a[field][field]]);
        if !is_coupled {
            return Ok(Some(own));
        }
        let [mean, reach] = self.speeds(&a);
        let graph = self.graph();
        let size = graph.apply("abs", &[mean]);
        let bound = graph.sum([size, reach]);
        Ok(Some(graph.apply("max", &[bound, own])))
    }

    /// `x` where all cells from `first` to `last` along `axis` exist, and zero elsewhere.
    fn where_whole(&mut self, axis: usize, [first, last]: [isize; 2], x: Id) -> Id {
        let (mesh, exists) = (self.out.mesh.clone(), self.exists([false; 3]));
        let (own, stride) = (&mesh.axes[axis], mesh.stride(axis) as isize);
        let mut conditions = vec![exists];
        if !own.is_periodic {
            conditions.push(self.within(axis, -first as usize, own.points as isize - 1 - last));
        }
        if !mesh.masked.is_empty() {
            let is_open = |at: isize| {
                let index = at / stride % own.size as isize;
                let moved =
                    |by: isize| at + ((index + by).rem_euclid(own.size as isize) - index) * stride;
                f64::from((first..=last).all(|by| !mesh.masked[moved(by) as usize]))
            };
            conditions.push(self.table((0..mesh.cells() as isize).map(is_open).collect()));
        }
        let all = self.graph().all(conditions);
        self.graph().only(all, x)
    }

    pub fn dissipation(&mut self, field: usize, axis: usize) -> Result<Id> {
        let is_wanted = self.law.scheme != Scheme::Central && !self.is_dense(axis);
        let speed = if is_wanted { self.fastest(field, axis)? } else { None };
        let Some(speed) = speed else { return Ok(self.graph().constant(0.0)) };
        let u = self.value(field, Site::default())?;
        if self.law.scheme != Scheme::Limited {
            let fourth = taps(axis, -2, &[1.0, -4.0, 6.0, -4.0, 1.0]);
            let (roughness, weight) =
                (self.graph().stencil(fourth.clone(), u), self.graph().scaled(-1.0 / 280.0, speed));
            let flux = self.graph().mul(weight, roughness);
            let flux = self.where_whole(axis, [-2, 2], flux);
            return Ok(self.graph().stencil(fourth, flux));
        }
        // Face i has the jump from cell i - 1 to cell i.
        let jump = self.graph().stencil(taps(axis, -1, &[-1.0, 1.0]), u);
        let jump = self.where_whole(axis, [-1, 0], jump);
        let graph = self.graph();
        let [before, after] = [-1, 1].map(|offset| graph.stencil(taps(axis, offset, &[1.0]), jump));
        let (sum, outer) = (graph.sum([before, after]), minmod(graph, before, after));
        let (mean, least) = (graph.scaled(0.5, sum), minmod(graph, outer, jump));
        let bound = graph.scaled(2.0, least);
        let smooth = minmod(graph, mean, bound);
        let behind = if graph.is_uniform(speed) {
            speed
        } else {
            graph.stencil(taps(axis, -1, &[1.0]), speed)
        };
        let (rough, speed) = (graph.sub(jump, smooth), graph.apply("max", &[speed, behind]));
        let flux = graph.mul(speed, rough);
        Ok(graph.stencil(taps(axis, 0, &[-0.5, 0.5]), flux))
    }

    /// At an open end of coupled fields, the pull on the waves that enter. Their part of A is taken as
    /// linear in A, as by Harten, Lax and van Leer (1983).
    pub fn incoming_waves(&mut self, field: usize, axis: usize) -> Result<Id> {
        let is_open = |side: &usize| {
            self.traits[axis].is_coupled && self.end(field, axis, *side) == Some(End::Open)
        };
        let mut pulls = Vec::new();
        for side in (0..2).filter(is_open).collect_vec() {
            let (mut a, inwards) = (self.slopes(axis)?, if side == 0 { -1.0 } else { 1.0 });
            a.iter_mut().flatten().for_each(|own| *own = self.graph().scaled(inwards, *own));
            let [mean, reach] = self.speeds(&a);
            let mut gaps = Vec::new();
            for other in 0..a.len() {
                let [own, outside] =
                    [other, self.outside(other)].map(|own| self.value(own, Site::default()));
                gaps.push(self.graph().sub(outside?, own?));
            }
            let (at_end, graph) = (self.at_end(axis, side), self.graph());
            let (zero, width) = (graph.constant(0.0), graph.scaled(2.0, reach));
            let (slow, fast) = (graph.sub(mean, reach), graph.sum([mean, reach]));
            let [slow_in, fast_in] = [slow, fast].map(|own| graph.apply("max", &[own, zero]));
            let rise = graph.sub(fast_in, slow_in);
            let share = graph.div(rise, width);
            let carried = a[field]
                .iter()
                .zip(&gaps)
                .map(|(&entry, &gap)| graph.mul(entry, gap))
                .collect_vec();
            let (carried, slowly) = (graph.sum(carried), graph.mul(slow, gaps[field]));
            let faster = graph.sub(carried, slowly);
            let parts = [graph.mul(slow_in, gaps[field]), graph.mul(share, faster)];
            let pull = graph.sum(parts);
            let pull = graph.scaled(PENALTY, pull);
            pulls.push(graph.only(at_end, pull));
        }
        Ok(self.graph().sum(pulls))
    }
}
