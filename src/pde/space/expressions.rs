//! Expressions as nodes: their variables, calls and derivatives, at the points or on the faces.
//!
//! The derivative of an expression is the difference of its values on the faces, so what leaves one
//! cell enters the next.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::differences::{Closure, Datum};
use super::graph::{Correction, Id, Linear, Node, Taps, Uniform};
use super::{Builder, Difference, Given, fourier};
use crate::pde::{Argument, Atom, Factor, Function, Monomial, Role, Scheme, Sum, TIME};

/// The longest periodic axis whose derivatives are dense matrices by default.
const LONGEST_DENSE: usize = 256;
/// The share of its size by which a map may overshoot, which leaves a smooth one alone.
const OVERSHOOT: f64 = 0.02;
/// Two stencils are applied as one if that has no more taps than this.
const MOST_MERGED_TAPS: usize = 9;

/// Where and for what an expression is evaluated.
#[derive(Clone, Copy, Default)]
pub(super) struct Site {
    /// Along each axis, whether it is on the faces.
    pub faces: [bool; 3],
    /// Whether it is for an end's own condition, and so must not rely on any.
    pub is_free: bool,
    /// The field whose equation it is in.
    pub field: Option<usize>,
    /// Whether its value at each end of each axis goes unused.
    pub skips: [[bool; 2]; 3],
}

impl Site {
    pub fn with_faces(mut self, axis: usize, faces: bool) -> Self {
        self.faces[axis] = faces;
        Self { skips: Default::default(), ..self }
    }
}

impl Builder<'_> {
    /// Beyond the law's own variables are each field's first frame, and then what is outside it.
    pub fn initial(&self, field: usize) -> usize {
        self.law.fields.len() + self.law.symbols.len() + field
    }

    pub fn outside(&self, field: usize) -> usize {
        self.initial(self.law.fields.len() + field)
    }

    pub fn expression(&mut self, sum: &Sum, site: Site) -> Result<Id> {
        let one = self.graph().constant(1.0);
        self.times(one, sum, site)
    }

    /// `sum` times a uniform `factor`.
    pub fn times(&mut self, factor: Id, sum: &Sum, site: Site) -> Result<Id> {
        let mut parts = Vec::new();
        for (monomial, coefficient) in sum.terms() {
            let factor = self.graph().scaled(coefficient, factor);
            parts.push(self.product(factor, monomial, site)?);
        }
        Ok(self.graph().sum(parts))
    }

    pub fn per_step(&self, atom: &Atom) -> f64 {
        atom.per_length(&self.out.mesh.axes.iter().map(|own| own.step).collect_vec())
    }

    pub fn product(&mut self, factor: Id, monomial: &Monomial, site: Site) -> Result<Id> {
        let scale = monomial.atoms().iter().map(|own| self.per_step(own)).product();
        let atoms: Vec<Id> =
            monomial.atoms().iter().map(|own| self.atom(own, site)).try_collect()?;
        let graph = self.graph();
        let uniform_first = atoms.into_iter().sorted_by_key(|&own| !graph.is_uniform(own));
        let first = graph.scaled(scale, factor);
        Ok(uniform_first.fold(first, |product, own| graph.mul(product, own)))
    }

    /// Derivatives are for a step of one.
    fn atom(&mut self, atom: &Atom, site: Site) -> Result<Id> {
        match atom {
            Atom::Coordinate(TIME) => Ok(self.graph().node(Node::Uniform(Uniform::Clock("time")))),
            Atom::Coordinate(axis) => Ok(self.coordinate(*axis, site.faces[*axis])),
            Atom::Call(function, arguments) => self.call(*function, arguments, site),
            Atom::Factor(_) | Atom::Derivative(..) if self.out.has_symbols => {
                self.spectral_atom(atom)
            }
            Atom::Factor(factor) => self.factor(*factor, site),
            Atom::Derivative(orders, sum) => self.derivative(*orders, sum, site),
            Atom::Laplace(_) => unreachable!("the law is on its axes"),
        }
    }

    fn coordinate(&mut self, axis: usize, is_face: bool) -> Id {
        let (own, graph) = (&self.out.mesh.axes[axis], &mut self.out.graph);
        let mut index = graph.node(Node::Index(axis));
        if is_face {
            index = graph.shifted(-0.5, index);
        }
        if !own.is_periodic {
            let [low, high] =
                [-own.margin, own.points as f64 - 1.0 + own.margin].map(|own| graph.constant(own));
            index = graph.apply("max", &[index, low]);
            index = graph.apply("min", &[index, high]);
        }
        let distance = graph.scaled(own.step, index);
        graph.shifted(own.start, distance)
    }

    fn call(&mut self, function: Function, arguments: &[Sum], site: Site) -> Result<Id> {
        let mut x: Vec<Id> =
            arguments.iter().map(|own| self.expression(own, site)).try_collect()?;
        // What is not finite in the padding or under a mask would get out through a stencil.
        if matches!(function, Function::Sqrt | Function::Log | Function::Pow | Function::Exp)
            && !self.graph().is_uniform(x[0])
        {
            let (exists, one) = (self.exists(site.faces), self.graph().constant(1.0));
            x[0] = self.graph().select(exists, x[0], one);
        }
        let graph = self.graph();
        if function != Function::Pow {
            return Ok(graph.apply(function.name(), &x));
        }
        let (one, exponent) = (graph.constant(1.0), graph.number(x[1]));
        let Some(halves) =
            exponent.map(|own| 2.0 * own).filter(|own| own.fract() == 0.0 && own.abs() <= 128.0)
        else {
            // Zero to a positive power is zero, which its logarithm would not give.
            let size = graph.apply("abs", &[x[0]]);
            let base = graph.select(size, x[0], one);
            let logarithm = graph.apply("log", &[base]);
            let product = graph.mul(x[1], logarithm);
            let (power, inverse) = (graph.apply("exp", &[product]), graph.div(one, size));
            let at_zero = graph.select(x[1], size, inverse);
            return Ok(graph.select(size, power, at_zero));
        };
        let count = halves.abs() as usize;
        let root = if count % 2 == 1 { graph.apply("sqrt", &[x[0]]) } else { one };
        let power = (0..count / 2).fold(root, |product, _| graph.mul(product, x[0]));
        Ok(if halves < 0.0 { graph.div(one, power) } else { power })
    }

    /// A cubic in time between outputs, from its values and rates at both.
    fn series(&mut self, argument: Argument) -> Id {
        let [start, first_rate, end, last_rate] =
            [0, 1, 2, 3].map(|part| self.given(Given::Series(argument, part)));
        let graph = self.graph();
        let [s, length] =
            ["phase", "length"].map(|own| graph.node(Node::Uniform(Uniform::Clock(own))));
        let (one, rise) = (graph.constant(1.0), graph.sub(end, start));
        let left = graph.sub(one, s);
        let [early, late] = [(first_rate, left), (last_rate, s)].map(|(rate, share)| {
            let tangent = graph.mul(length, rate);
            let excess = graph.sub(tangent, rise);
            graph.mul(share, excess)
        });
        let bend = graph.sub(early, late);
        let bend = graph.mul(left, bend);
        let slope = graph.sum([rise, bend]);
        let change = graph.mul(s, slope);
        graph.sum([start, change])
    }

    /// A variable at the points.
    pub fn value(&mut self, variable: usize, site: Site) -> Result<Id> {
        let (law, key) = (self.law, (variable, site.is_free));
        if let Some(&known) = self.values.get(&key) {
            return Ok(known);
        }
        ensure!(
            !self.pending.contains(&key),
            "the boundary of {} leads back to itself; give its ends in other terms",
            law.names()[variable]
        );
        self.pending.push(key);
        let site = Site { is_free: site.is_free, ..Default::default() };
        let value = if let Some(field) = variable.checked_sub(self.outside(0)) {
            self.series(Argument::Outside(field))
        } else if let Some(field) = variable.checked_sub(self.initial(0)) {
            self.given(Given::Map(Argument::First(field)))
        } else if let Some(number) = self.out.numbers.iter().position(|&own| own == variable) {
            self.graph().node(Node::Uniform(Uniform::Scalar(law.terms.len() + number)))
        } else {
            match law.role(variable) {
                None if self.out.transform.is_some() => self
                    .out
                    .graph
                    .linear(Linear::Inverse(Default::default()), self.out.state[variable]),
                None if site.is_free => self.out.state[variable],
                None => self.with_ends(variable, self.out.state[variable])?,
                Some(Role::Input) => self.series(Argument::Variable(variable)),
                Some(Role::Map | Role::Parameter(_)) => {
                    self.given(Given::Map(Argument::Variable(variable)))
                }
                Some(Role::Defined(sum)) => {
                    let inside = self.expression(sum, site)?;
                    if site.is_free { inside } else { self.with_ends(variable, inside)? }
                }
                Some(Role::Potential(source)) => self.potential(variable, source, site)?,
            }
        };
        self.pending.pop();
        self.values.insert(key, value);
        Ok(value)
    }

    /// The order of the differences along an axis.
    pub fn accuracy(&self, axis: usize) -> usize {
        match self.law.scheme {
            Scheme::Central => self.law.accuracy,
            Scheme::Limited => 2,
            _ if self.out.mesh.axes[axis].is_periodic => 8,
            // Higher ones have no stable closures.
            _ => 6,
        }
    }

    /// Whether derivatives along an axis are Fourier's, as matrices.
    pub fn is_dense(&self, axis: usize) -> bool {
        let (mesh, scheme) = (&self.out.mesh, self.law.scheme);
        let is_wanted = scheme == Scheme::Spectral
            || (scheme == Scheme::Best && mesh.axes[axis].points <= LONGEST_DENSE);
        is_wanted && mesh.axes[axis].is_periodic && mesh.masked.is_empty()
    }

    pub fn dense(&mut self, axis: usize, order: usize, x: Id) -> Id {
        let dealiases = self.law.is_nonlinear();
        let (points, graph) = (self.out.mesh.axes[axis].points, &mut self.out.graph);
        let matrix = *self.matrices.entry((axis, order)).or_insert_with(|| {
            graph.matrices.push(fourier::derivative_matrix(points, order, dealiases));
            graph.matrices.len() - 1
        });
        graph.linear(Linear::Dense { axis, matrix, is_transposed: false }, x)
    }

    /// A difference between points, or onto the faces, that goes on as a polynomial beyond both ends.
    pub fn free_difference(&self, axis: usize, order: usize, to_faces: bool) -> Difference {
        let accuracy = self.accuracy(axis);
        let closures =
            [Closure::Polynomial((accuracy - 1).clamp(order, 5.max(order)), Datum::None); 2];
        Difference {
            axis,
            order,
            accuracy,
            from_faces: false,
            to_faces,
            closures,
            is_odd_at_walls: false,
            skips: [false; 2],
        }
    }

    /// Applies a `difference` to `x`, whose ends have these `data`.
    pub fn differenced(&mut self, difference: &Difference, x: Id, data: [Option<Id>; 2]) -> Id {
        let graph = &mut self.out.graph;
        if graph.is_uniform(x) && data == [None; 2] && !difference.from_faces {
            return if difference.order == 0 { x } else { graph.constant(0.0) };
        }
        let taps = difference.taps();
        let mut result = match graph[x].clone() {
            Node::Stencil(inner, source) if inner.len() * taps.len() <= MOST_MERGED_TAPS => {
                let merged = inner
                    .iter()
                    .cartesian_product(&taps)
                    .map(|((a, v), (b, w))| ([0, 1, 2].map(|own| a[own] + b[own]), v * w));
                graph.stencil(merged.collect::<Taps>(), source)
            }
            _ => graph.stencil(taps, x),
        };
        for (side, source) in [(None, Some(x)), (Some(0), data[0]), (Some(1), data[1])] {
            let Some(source) = source.filter(|&own| !graph.is_zero(own)) else { continue };
            let has_rows = || !difference.corrections(&self.out.mesh, side).is_empty();
            if *self.corrects.entry((difference.clone(), side)).or_insert_with(has_rows) {
                let correction =
                    Correction { difference: difference.clone(), side, is_transposed: false };
                result = graph.corrected(correction, result, source);
            }
        }
        result
    }

    /// One axis after another. `x` is a `variable`, or the part of it that its ends give.
    pub fn factor_of(
        &mut self,
        mut x: Id,
        Factor { field: variable, orders }: Factor,
        site: Site,
    ) -> Result<Id> {
        // What has been done to x must be done to the data of its later ends too.
        let (mut done, mut reached) = ([0; 3], Site { faces: [false; 3], ..site });
        for axis in (0..self.out.mesh.axes.len()).filter(|&own| orders[own] > 0 || site.faces[own])
        {
            if self.is_dense(axis) {
                x = self.dense(axis, orders[axis], x);
            } else {
                let mut difference = self.free_difference(axis, orders[axis], site.faces[axis]);
                difference.skips = site.skips[axis];
                difference.is_odd_at_walls = self.is_odd_at_walls(variable, axis);
                let mut data = [None; 2];
                let has_conditions = !site.is_free || self.is_potential(variable);
                for side in (0..2).filter(|_| has_conditions) {
                    let Some((closure, datum)) = self.closure(variable, axis, side) else {
                        continue;
                    };
                    difference.closures[side] = closure;
                    data[side] = self.datum(datum.as_ref(), done, axis, closure, reached)?;
                }
                let is_map =
                    variable < self.initial(0) && self.law.is_given(variable) && orders[axis] == 0;
                x = if is_map {
                    self.between_neighbours(&difference, x)
                } else {
                    self.differenced(&difference, x, data)
                };
            }
            (done[axis], reached.faces[axis]) = (orders[axis], site.faces[axis]);
        }
        Ok(x)
    }

    fn factor(&mut self, factor: Factor, site: Site) -> Result<Id> {
        let value = self.value(factor.field, site)?;
        self.factor_of(value, factor, site)
    }

    /// An interpolation that hardly overshoots, since a map may jump and must keep its sign.
    fn between_neighbours(&mut self, interpolation: &Difference, x: Id) -> Id {
        let closures = [Closure::Polynomial(1, Datum::None); 2];
        let smooth = self.differenced(interpolation, x, [None; 2]);
        if interpolation.accuracy == 2 || self.graph().is_uniform(x) {
            return smooth;
        }
        let [middle, rise] = [0, 1].map(|order| {
            self.differenced(
                &Difference { order, accuracy: 2, closures, ..*interpolation },
                x,
                [None; 2],
            )
        });
        let graph = self.graph();
        let reaches = [(0.5, rise), (OVERSHOOT, middle)].map(|(share, own)| {
            let size = graph.apply("abs", &[own]);
            graph.scaled(share, size)
        });
        let reach = graph.apply("max", &reaches);
        let (low, high) = (graph.sub(middle, reach), graph.sum([middle, reach]));
        let above = graph.apply("max", &[smooth, low]);
        graph.apply("min", &[above, high])
    }

    fn derivative(&mut self, mut orders: [usize; 3], sum: &Sum, site: Site) -> Result<Id> {
        let Some(axis) = orders.iter().position(|&own| own > 0) else {
            return self.expression(sum, site);
        };
        // No scalar crosses a wall, but a pressure acts on it.
        let to_faces = site.faces[axis];
        let is_shut = !to_faces && !site.field.is_some_and(|own| self.is_odd_at_walls(own, axis));
        // A constant, such as an offset leaves, would only cost digits unless a wall stops it.
        let is_stopped = is_shut && !self.out.mesh.masked.is_empty();
        let kept = sum.terms().filter(|own| is_stopped || !own.0.atoms().is_empty());
        let sum: &Sum = &kept.map(|(own, value)| (own.clone(), value)).collect();
        if self.is_dense(axis) {
            let order = std::mem::take(&mut orders[axis]);
            let inner = self.derivative(orders, sum, site.with_faces(axis, false))?;
            return Ok(self.dense(axis, order, inner));
        }
        orders[axis] -= 1;
        let inner = self.derivative(orders, sum, site.with_faces(axis, !to_faces))?;
        let mut difference = Difference {
            from_faces: !to_faces,
            is_odd_at_walls: is_shut,
            skips: site.skips[axis],
            ..self.free_difference(axis, 1, to_faces)
        };
        let mut data = [None; 2];
        for (side, slot) in data.iter_mut().enumerate() {
            if !to_faces {
                difference.closures[side] = self.closure_of_flux(site.field, axis, side);
            } else if let Some((closure, datum)) =
                self.closure_of_expression(sum, axis, side).filter(|_| !site.is_free)
            {
                difference.closures[side] = closure;
                let datum = datum.filter(|_| orders[axis] == 0);
                *slot = self.datum(datum.as_ref(), orders, axis, closure, site)?;
            }
        }
        Ok(self.differenced(&difference, inner, data))
    }
}
