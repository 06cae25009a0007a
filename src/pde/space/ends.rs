//! Boundary conditions: the closure of each variable's differences, and the end points that are
//! held or driven.

use anyhow::Result;
use itertools::{Itertools, iproduct};

use super::Builder;
use super::differences::{Closure, Datum};
use super::expressions::Site;
use super::graph::{Id, Node};
use super::parity::odd_fields;
use crate::pde::{Atom, End, Factor, Function, Law, Role, Scheme, Sum};

/// What an equation is like along one axis.
pub(super) struct Traits {
    /// The highest derivative in any rate, and in each.
    pub order: usize,
    orders: Vec<usize>,
    /// `[i][j]`: the slope of rate i in the first derivative of field j.
    pub slopes: Vec<Vec<Sum>>,
    /// Whether any of those is off the diagonal.
    pub is_coupled: bool,
    /// Whether the mirror image of a solution is one.
    is_symmetric: bool,
    /// Whether each field changes sign at a wall. It is empty if none does.
    are_odd: Vec<bool>,
}

impl Traits {
    pub fn of(law: &Law, axis: usize, has_walls: bool) -> Self {
        let fields = 0..law.fields.len();
        let rates = fields.clone().map(|own| law.rate(own)).collect_vec();
        let orders = rates.iter().map(|own| own.order_along(law, axis)).collect_vec();
        let slope = |rate: &Sum, field| match law.scheme {
            // Only open ends and walls need them, and a library of terms is long.
            Scheme::Central
                if law.boundary.along(axis) != crate::pde::Boundary::Open
                    && law.conditions.is_empty()
                    && !has_walls =>
            {
                Sum::default()
            }
            _ => rate.slope_in(Factor::along(field, axis, 1)),
        };
        let slopes = rates
            .iter()
            .map(|rate| fields.clone().map(|own| slope(rate, own)).collect_vec())
            .collect_vec();
        let is_even = |atom: &&Atom| match atom {
            Atom::Coordinate(own) => *own != axis,
            Atom::Factor(own) if own.field >= law.fields.len() => law.is_uniform(own.field),
            other => other.orders()[axis] % 2 == 0,
        };
        let is_coupled =
            iproduct!(fields.clone(), fields).any(|(i, j)| i != j && !slopes[i][j].is_zero());
        Self {
            are_odd: if is_coupled && has_walls { odd_fields(law, axis) } else { Vec::new() },
            order: orders.iter().copied().max().unwrap_or(0),
            is_coupled,
            is_symmetric: rates.iter().all(|own| own.all_atoms().iter().all(is_even)),
            orders,
            slopes,
        }
    }
}

impl Builder<'_> {
    pub fn is_potential(&self, variable: usize) -> bool {
        variable < self.initial(0) && matches!(self.law.role(variable), Some(Role::Potential(_)))
    }

    /// As the law states it, but a wave leaves an open end by Sommerfeld's condition.
    pub fn end(&self, variable: usize, axis: usize, side: usize) -> Option<End> {
        let law = self.law;
        let end = (variable < self.initial(0)).then(|| law.end(variable, axis, side)).flatten()?;
        let is_wave = |own| law.role(own).is_none().then(|| law.rate_field(own)).flatten();
        let Some(rate) = is_wave(variable).filter(|_| end == End::Open) else {
            return (end != End::Open || law.rate_of(variable).is_none()).then_some(end);
        };
        let square = Sum::call(
            Function::Abs,
            vec![law.rate(rate).slope_in(Factor::along(variable, axis, 2))],
        );
        let slowness =
            Sum::call(Function::Pow, vec![square.plus(Sum::constant(1e-30)), Sum::constant(-0.5)]);
        let leaving = Sum::variable(rate)
            .plus(Sum::variable(self.outside(rate)).map(|own| -own))
            .times(&slowness);
        let entering = Sum::from(Atom::Factor(Factor::along(self.outside(variable), axis, 1)));
        Some(End::Slope(entering.plus(leaving.map(|own| if side == 0 { own } else { -own }))))
    }

    /// Whether a field's end point follows its equation while the flow leaves there. A value can be
    /// held against the flow only by diffusion.
    fn lets_out(&self, variable: usize, axis: usize, end: &End) -> bool {
        let Traits { orders, slopes, is_coupled, .. } = &self.traits[axis];
        let is_carried =
            || orders[variable] == 1 && !is_coupled && !slopes[variable][variable].is_zero();
        variable < orders.len()
            && match end {
                End::Open => !is_coupled,
                End::Fixed | End::Value(_) => self.law.scheme != Scheme::Central && is_carried(),
                _ => false,
            }
    }

    pub fn is_odd_at_walls(&self, variable: usize, axis: usize) -> bool {
        self.traits[axis].are_odd.get(variable) == Some(&true)
    }

    fn reflects(&self, axis: usize, side: usize) -> bool {
        let Traits { order, is_coupled, is_symmetric, .. } = self.traits[axis];
        let mut ends = (0..self.law.fields.len()).filter_map(|own| self.end(own, axis, side));
        // An equation beyond the second order needs more conditions, which the mirror gives.
        matches!(self.law.scheme, Scheme::Central | Scheme::Limited)
            || order > 2
            || is_coupled
            || (is_symmetric && ends.all(|own| own.is_zero_flux()))
    }

    fn closure_for(&self, kind: Datum, axis: usize, side: usize) -> Closure {
        match (self.reflects(axis, side), kind) {
            (true, Datum::Slope) => Closure::Even,
            (true, _) => Closure::Odd,
            (false, _) => Closure::Polynomial(self.accuracy(axis) - 1, kind),
        }
    }

    /// The closure of a variable at an end and what its datum is, unless the end sets no condition.
    pub fn closure(
        &self,
        variable: usize,
        axis: usize,
        side: usize,
    ) -> Option<(Closure, Option<Sum>)> {
        let end =
            self.end(variable, axis, side).filter(|own| !self.lets_out(variable, axis, own))?;
        let is_centred = self.out.mesh.axes[axis].margin > 0.0;
        let first = || {
            if variable < self.law.fields.len() {
                Sum::variable(self.initial(variable))
            } else {
                Sum::default()
            }
        };
        let (kind, datum) = match end {
            End::Periodic => return None,
            End::Open => {
                return Some((
                    Closure::Polynomial(self.accuracy(axis).min(4) - 1, Datum::None),
                    None,
                ));
            }
            End::Slope(slope) => (Datum::Slope, Some(slope)),
            End::Fixed => (Datum::Value, is_centred.then(first)),
            End::Value(value) => (Datum::Value, is_centred.then_some(value)),
        };
        Some((self.closure_for(kind, axis, side), datum))
    }

    /// The same for an expression, which takes its kind of end from its first variable that has one.
    pub fn closure_of_expression(
        &self,
        sum: &Sum,
        axis: usize,
        side: usize,
    ) -> Option<(Closure, Option<Sum>)> {
        let variables =
            sum.terms().flat_map(|(own, _)| own.factors()).map(|own| own.field).unique();
        let all =
            variables.filter_map(|own| Some((own, self.closure(own, axis, side)?))).collect_vec();
        let (_, (closure, datum)) = all.first()?;
        let alike = || {
            all.iter()
                .filter(|own| own.1.0 == *closure)
                .filter_map(|(own, (_, datum))| Some((*own, datum.as_ref()?)))
        };
        let datum = datum.as_ref().map(|_| match closure {
            Closure::Even | Closure::Polynomial(_, Datum::Slope) => {
                alike().map(|(own, slope)| sum.slope_in(Factor::plain(own)).times(slope)).sum()
            }
            _ => sum.substitute(&|atom| match &atom {
                Atom::Factor(own) if own.order() > 0 => Sum::default(),
                Atom::Factor(own) => alike()
                    .find(|other| other.0 == own.field)
                    .map_or(atom.into(), |own| own.1.clone()),
                _ => atom.into(),
            }),
        });
        Some((*closure, datum))
    }

    /// That of a flux in the equation of `field`. The mirror makes the cells' sum change by exactly
    /// what crosses the ends, and at a zero-flux end it is of fourth order unless a source has a slope there.
    pub fn closure_of_flux(&self, field: Option<usize>, axis: usize, side: usize) -> Closure {
        let end = field.and_then(|own| self.end(self.law.rate_of(own).unwrap_or(own), axis, side));
        match self.closure_for(Datum::Value, axis, side) {
            _ if end.is_some_and(|own| own.is_zero_flux()) => Closure::Odd,
            // Between cells, a higher degree lets waves grow at a Dirichlet end.
            Closure::Polynomial(degree, kind) if self.out.mesh.axes[axis].margin > 0.0 => {
                Closure::Polynomial(degree.min(4), kind)
            }
            other => other,
        }
    }

    /// A `datum` of an end of `axis`, with these derivatives along the other axes.
    pub fn datum(
        &mut self,
        datum: Option<&Sum>,
        orders: [usize; 3],
        axis: usize,
        closure: Closure,
        site: Site,
    ) -> Result<Option<Id>> {
        let Some(datum) = datum.filter(|own| !own.is_zero()) else { return Ok(None) };
        let own = &self.out.mesh.axes[axis];
        let is_slope = matches!(closure, Closure::Even | Closure::Polynomial(_, Datum::Slope));
        let scale = if is_slope { own.step } else { 1.0 }
            / self.per_step(&Atom::Derivative(orders, Sum::default()));
        let site = Site { is_free: true, ..site.with_faces(axis, own.margin > 0.0) };
        let datum = if orders == [0; 3] { datum.clone() } else { datum.differentiated(orders) };
        self.expression(&datum.map(|own| own * scale), site).map(Some)
    }

    /// Positive where the index along `axis` is from `first` to `last`.
    pub fn within(&mut self, axis: usize, first: usize, last: isize) -> Id {
        let (size, graph) = (self.out.mesh.axes[axis].size as isize, &mut self.out.graph);
        let (index, beyond) = (graph.node(Node::Index(axis)), graph.constant(last as f64 + 0.5));
        let above = (first > 0).then(|| graph.shifted(0.5 - first as f64, index));
        let below = (last + 1 < size).then(|| graph.sub(beyond, index));
        graph.all(above.into_iter().chain(below))
    }

    pub fn at_end(&mut self, axis: usize, side: usize) -> Id {
        let point = side * (self.out.mesh.axes[axis].points - 1);
        self.within(axis, point, point as isize)
    }

    /// Positive at the points or `faces` that are neither padding nor amid masked cells.
    pub fn exists(&mut self, faces: [bool; 3]) -> Id {
        let mesh = &self.out.mesh;
        if !mesh.masked.is_empty() {
            let is_open = |place: Vec<usize>| {
                let cells =
                    place.iter().zip(&mesh.axes).zip(faces).map(|((&index, axis), is_face)| {
                        let before = if axis.is_periodic {
                            (index + axis.size - 1) % axis.size
                        } else {
                            index.wrapping_sub(1)
                        };
                        [Some(index), is_face.then_some(before)]
                            .into_iter()
                            .flatten()
                            .filter(|&own| own < axis.points)
                            .collect_vec()
                    });
                let offset = |cell: Vec<usize>| {
                    cell.iter().zip(&mesh.axes).fold(0, |at, (own, axis)| at * axis.size + own)
                };
                f64::from(cells.multi_cartesian_product().any(|cell| !mesh.masked[offset(cell)]))
            };
            let open = mesh.places().map(is_open).collect();
            return self.table(open);
        }
        let lasts = mesh
            .axes
            .iter()
            .zip(faces)
            .map(|(axis, is_face)| axis.points as isize - isize::from(!is_face));
        let ranges = lasts
            .collect_vec()
            .into_iter()
            .enumerate()
            .map(|(axis, last)| self.within(axis, 0, last))
            .collect_vec();
        self.graph().all(ranges)
    }

    /// Whether a variable's end point is held or driven, at least while the flow enters.
    pub fn is_held(&self, variable: usize, axis: usize, side: usize) -> bool {
        self.end(variable, axis, side).is_some_and(|end| {
            let is_on_end = self.out.mesh.axes[axis].margin == 0.0;
            self.lets_out(variable, axis, &end)
                || (is_on_end && matches!(end, End::Fixed | End::Value(_)))
        })
    }

    /// Positive at that end point while it is so.
    fn held(&mut self, variable: usize, axis: usize, side: usize, end: &End) -> Result<Id> {
        let at_end = self.at_end(axis, side);
        if !self.lets_out(variable, axis, end) {
            return Ok(at_end);
        }
        let step = self.out.mesh.axes[axis].step;
        let slope = self.traits[axis].slopes[variable][variable]
            .map(|own| if side == 0 { own / step } else { -own / step });
        let leaves = self.expression(&slope, Site { is_free: true, ..Default::default() })?;
        let zero = self.graph().constant(0.0);
        Ok(self.graph().select(leaves, zero, at_end))
    }

    fn held_ends(&self, variable: usize) -> Vec<(usize, usize, End)> {
        let all = iproduct!(0..self.out.mesh.axes.len(), 0..2)
            .filter(|&(axis, side)| self.is_held(variable, axis, side));
        all.filter_map(|(axis, side)| Some((axis, side, self.end(variable, axis, side)?))).collect()
    }

    /// `x` with the values that drive the end points of a `variable`.
    pub fn with_ends(&mut self, variable: usize, mut x: Id) -> Result<Id> {
        for (axis, side, end) in self.held_ends(variable) {
            let value = match &end {
                End::Value(value) => value.clone(),
                End::Open => Sum::variable(self.outside(variable)),
                _ if variable < self.law.fields.len() => continue,
                _ => Sum::default(),
            };
            let value = self.expression(&value, Site { is_free: true, ..Default::default() })?;
            let (held, exists) = (self.held(variable, axis, side, &end)?, self.exists([false; 3]));
            let held = self.graph().all([held, exists]);
            x = self.graph().select(held, value, x);
        }
        Ok(x)
    }

    /// Positive where a field follows its equation.
    pub fn moves(&mut self, field: usize) -> Result<Id> {
        let (mut moves, skips) = (self.exists([false; 3]), self.site_of_rate(field).skips);
        for (axis, [low, high]) in skips.into_iter().enumerate().filter(|own| own.1 != [false; 2]) {
            let inside = self.within(
                axis,
                usize::from(low),
                self.out.mesh.axes[axis].points as isize - 1 - isize::from(high),
            );
            moves = self.graph().all([moves, inside]);
        }
        for (axis, side, end) in
            self.held_ends(field).into_iter().filter(|own| !skips[own.0][own.1])
        {
            let (held, zero) = (self.held(field, axis, side, &end)?, self.graph().constant(0.0));
            moves = self.graph().select(held, zero, moves);
        }
        Ok(moves)
    }

    pub fn site_of_rate(&self, field: usize) -> Site {
        let mut skips = [[false; 2]; 3];
        for (axis, side, end) in self.held_ends(field) {
            skips[axis][side] = !self.lets_out(field, axis, &end);
        }
        Site { field: Some(field), skips, ..Default::default() }
    }
}
