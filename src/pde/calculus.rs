//! What a discretisation needs to know of an expression: its slopes, its order, and its flux form.

use itertools::Itertools;

use super::{Atom, Factor, Function, Law, Monomial, Role, Sum, TIME};

impl Factor {
    /// A derivative of `variable` along one axis.
    pub(super) fn along(variable: usize, axis: usize, order: usize) -> Self {
        Self { field: variable, orders: [0, 1, 2].map(|own| if own == axis { order } else { 0 }) }
    }
}

fn power(base: &Sum, exponent: f64) -> Sum {
    Sum::call(Function::Pow, vec![base.clone(), Sum::constant(exponent)])
}

fn sign(x: &Sum) -> Sum {
    x.times(&power(&Sum::call(Function::Abs, vec![x.clone()]).plus(Sum::constant(1e-30)), -1.0))
}

/// The slope of a call in its argument number `which`.
fn slope_of_call(function: Function, arguments: &[Sum], which: usize) -> Sum {
    let (x, itself) = (&arguments[0], || Sum::call(function, arguments.to_vec()));
    match function {
        Function::Sin => Sum::call(Function::Cos, vec![x.clone()]),
        Function::Cos => Sum::call(Function::Sin, vec![x.clone()]).map(|own| -own),
        Function::Exp => itself(),
        Function::Abs => sign(x),
        Function::Sqrt => power(&x.clone().plus(Sum::constant(1e-30)), -0.5).map(|own| own / 2.0),
        Function::Log => power(x, -1.0),
        Function::Tanh => Sum::constant(1.0).plus(itself().times(&itself()).map(|own| -own)),
        Function::Min | Function::Max => {
            let half = if (function == Function::Max) == (which == 0) { 0.5 } else { -0.5 };
            sign(&x.clone().plus(arguments[1].map(|own| -own)))
                .map(|own| half * own)
                .plus(Sum::constant(0.5))
        }
        Function::Pow if which == 0 => {
            let lowered = arguments[1].clone().plus(Sum::constant(-1.0));
            arguments[1].times(&Sum::call(Function::Pow, vec![x.clone(), lowered]))
        }
        Function::Pow => itself().times(&Sum::call(Function::Log, vec![x.clone()])),
    }
}

impl Sum {
    pub(super) fn is_zero(&self) -> bool {
        self.terms().all(|own| own.1 == 0.0)
    }

    /// By the product and the chain rule, from the slope of each atom that is no call.
    fn chained(&self, of_atom: &dyn Fn(&Atom) -> Sum) -> Sum {
        let slope = |atom: &Atom| {
            let Atom::Call(function, arguments) = atom else { return of_atom(atom) };
            let inner = arguments
                .iter()
                .map(|own| own.chained(of_atom))
                .enumerate()
                .filter(|own| !own.1.is_zero());
            inner.map(|(which, own)| slope_of_call(*function, arguments, which).times(&own)).sum()
        };
        let parts = self.terms().flat_map(|(monomial, coefficient)| {
            (0..monomial.atoms().len()).map(move |which| {
                let mut others = monomial.atoms().to_vec();
                slope(&others.remove(which))
                    .times(&Sum::from_iter([(Monomial::new(others), coefficient)]))
            })
        });
        parts.sum()
    }

    /// Its slope in one `factor`, through the highest derivative that each flux makes of it.
    pub(super) fn slope_in(&self, factor: Factor) -> Sum {
        self.chained(&|atom| match atom {
            Atom::Factor(own) if *own == factor => Sum::constant(1.0),
            Atom::Derivative(orders, inner)
                if (0..3).all(|axis| orders[axis] <= factor.orders[axis]) =>
            {
                inner.slope_in(Factor {
                    orders: [0, 1, 2].map(|axis| factor.orders[axis] - orders[axis]),
                    ..factor
                })
            }
            _ => Sum::default(),
        })
    }

    /// Its derivative in space, written out.
    pub(super) fn differentiated(&self, orders: [usize; 3]) -> Sum {
        let axes = (0..3).flat_map(|axis| vec![axis; orders[axis]]);
        axes.fold(self.clone(), |sum, axis| {
            sum.chained(&|atom| match atom {
                Atom::Coordinate(own) if *own == axis => Sum::constant(1.0),
                Atom::Coordinate(_) => Sum::default(),
                other => Sum::from(other.clone()).derivative(Factor::along(0, axis, 1).orders),
            })
        })
    }

    /// Its derivative in time, if the law has the rate of each variable in it that changes.
    pub(super) fn in_time(&self, law: &Law) -> Option<Sum> {
        let of_atom = |atom: &Atom| match atom {
            Atom::Coordinate(axis) if *axis == TIME => Some(Sum::constant(1.0)),
            Atom::Coordinate(_) | Atom::Call(..) => Some(Sum::default()),
            Atom::Factor(own) => match law.role(own.field) {
                None => {
                    Some(Atom::Factor(Factor { field: law.rate_field(own.field)?, ..*own }).into())
                }
                Some(Role::Map | Role::Parameter(_)) => Some(Sum::default()),
                Some(_) => None,
            },
            Atom::Derivative(..) | Atom::Laplace(_) => None,
        };
        let is_known = self.all_atoms().into_iter().all(|own| of_atom(own).is_some());
        is_known.then(|| self.chained(&|own| of_atom(own).unwrap_or_default()))
    }

    /// The most derivatives along `axis` that it takes of a field.
    pub(super) fn order_along(&self, law: &Law, axis: usize) -> usize {
        let of_atom = |atom: &Atom| match atom {
            Atom::Factor(own) => match law.role(own.field) {
                None => own.orders[axis],
                Some(Role::Defined(sum)) => own.orders[axis] + sum.order_along(law, axis),
                Some(_) => 0,
            },
            _ => {
                atom.orders()[axis]
                    + atom.parts().iter().map(|own| own.order_along(law, axis)).max().unwrap_or(0)
            }
        };
        self.terms().flat_map(|own| own.0.atoms()).map(of_atom).max().unwrap_or(0)
    }

    /// The same with each u^n u_x as the derivative of u^(n+1) / (n+1).
    pub(super) fn in_flux_form(&self, law: &Law) -> Sum {
        let rewritten = |(monomial, coefficient): (&Monomial, f64)| {
            let (uniform, varying) = monomial.split(&|own| law.is_uniform(own));
            let flux = match varying.atoms() {
                [plain @ .., Atom::Factor(last)] if last.order() == 1 && !plain.is_empty() => {
                    let u = Atom::Factor(Factor::plain(last.field));
                    let power = Monomial::new(vec![u.clone(); plain.len() + 1]);
                    plain.iter().all(|own| *own == u).then(|| {
                        Sum::from_iter([(power, 1.0 / (plain.len() + 1) as f64)])
                            .derivative(last.orders)
                    })
                }
                _ => None,
            };
            flux.unwrap_or(Sum::from_iter([(varying, 1.0)]))
                .times(&Sum::from_iter([(uniform, coefficient)]))
        };
        self.terms().map(rewritten).sum()
    }

    /// The same with the definitions that have their own ends written out too, but not multiplied out.
    pub(super) fn with_definitions(&self, law: &Law) -> Sum {
        self.substitute(&|atom| match atom {
            Atom::Factor(own) => match law.role(own.field) {
                Some(Role::Defined(sum)) => {
                    Atom::Derivative(own.orders, sum.with_definitions(law)).into()
                }
                _ => atom.into(),
            },
            _ => atom.into(),
        })
    }

    /// The same with the linear terms taken out of each flux.
    pub(super) fn with_linear_parts_apart(&self, law: &Law) -> Sum {
        self.substitute(&|atom| match &atom {
            Atom::Derivative(orders, inner) => {
                inner.distributed(*orders, &|own| law.is_uniform(own))
            }
            _ => atom.into(),
        })
    }

    /// Whether it multiplies a field by anything that varies in space.
    fn is_nonlinear(&self, law: &Law) -> bool {
        self.terms().any(|(monomial, _)| {
            let (_, varying) = monomial.split(&|own| law.is_uniform(own));
            match varying.atoms() {
                _ if varying.factors().all(|own| law.is_given(own.field)) => false,
                [Atom::Factor(_)] => false,
                [Atom::Derivative(_, inner)] => inner.is_nonlinear(law),
                _ => true,
            }
        })
    }
}

impl Law {
    /// Whether its terms make waves that the fields do not have, which can alias.
    pub(super) fn is_nonlinear(&self) -> bool {
        self.sums().iter().any(|own| own.is_nonlinear(self))
    }

    /// Whether each point evolves alone, so that any grid resolves it.
    pub(super) fn is_local(&self) -> bool {
        self.symbols.iter().all(|own| !matches!(own.role, Role::Potential(_)))
            && self.sums().iter().flat_map(Sum::all_atoms).all(|own| own.orders() == [0; 3])
    }

    /// Whether it has no derivative beyond the first, so that nothing smooths a front.
    pub(super) fn is_inviscid(&self, axes: usize) -> bool {
        let mut all = (0..self.fields.len()).cartesian_product(0..axes);
        all.all(|(field, axis)| self.rate(field).order_along(self, axis) <= 1)
    }

    /// Whether any wave carries a field along one of so many `axes`.
    pub(super) fn has_advection(&self, axes: usize) -> bool {
        let fields = 0..self.fields.len();
        let slopes = fields.clone().cartesian_product(0..axes).collect_vec();
        fields.map(|own| self.rate(own)).any(|rate| {
            slopes
                .iter()
                .any(|&(field, axis)| !rate.slope_in(Factor::along(field, axis, 1)).is_zero())
        })
    }
}
