//! The terms that an equation may be made of.

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};

use super::DiscoverOptions;
use crate::data::Dataset;
use crate::pde::{Atom, COORDINATES, Factor, Law, Monomial, Scheme, Term, parse_polynomial};

const MAX_TERMS: usize = 4000;

/// Every product of up to `degree` of `factors`, the simplest first.
fn products(factors: &[Factor], degree: usize) -> impl Iterator<Item = Vec<Factor>> {
    (0..=degree).flat_map(|count| factors.iter().copied().combinations_with_replacement(count))
}

/// For one field on a line, every monomial in it and its derivatives. Otherwise that would be
/// thousands, so a monomial has at most one derivative.
fn usual_monomials(data: &Dataset, options: &DiscoverOptions) -> Result<Vec<Monomial>> {
    let dimensions = data.grid.space.len();
    let degree = options.degree.unwrap_or(3);
    let highest = options.derivatives.unwrap_or(if dimensions == 1 { 4 } else { 2 });
    ensure!(degree <= 6 && highest <= 6, "the degree and the derivatives are at most 6");
    let orders = iproduct!(0..=if dimensions == 1 { 0 } else { highest }, 0..=highest);
    let orders = orders.map(|(y, x)| [x, y]).filter(|[x, y]| x + y <= highest).collect_vec();
    let factors = iproduct!(orders, 0..data.fields.len())
        .map(|([x, y], field)| Factor { field, orders: [x, y, 0] });
    let (values, derivatives): (Vec<Factor>, Vec<Factor>) = factors.partition(|f| f.order() == 0);

    let all: Vec<Vec<Factor>> = if dimensions == 1 && values.len() == 1 {
        products(&[values, derivatives].concat(), degree).collect()
    } else {
        let carriers = products(&values, degree.saturating_sub(1)).take(MAX_TERMS);
        let transported =
            iproduct!(carriers, &derivatives).map(|(product, &d)| [product, vec![d]].concat());
        products(&values, degree).take(MAX_TERMS).chain(transported).collect()
    };
    Ok(all
        .into_iter()
        .map(|factors| Monomial::new(factors.into_iter().map(Atom::Factor)))
        .collect())
}

/// Every field's terms, all with a coefficient of zero: the usual ones or a recipe's, and those named.
pub(super) fn library(data: &Dataset, options: &DiscoverOptions) -> Result<Law> {
    let is_described = options.only_terms || options.degree.or(options.derivatives).is_some();
    let recipe = options.paper.as_ref().filter(|_| !is_described);
    let listed = recipe.map_or(&[][..], |recipe| &recipe.terms);
    let mut monomials = Vec::new();
    if listed.is_empty() && !options.only_terms {
        monomials = usual_monomials(data, options)?;
    }
    for text in listed.iter().chain(&options.terms) {
        let polynomial =
            parse_polynomial(text, &data.fields).with_context(|| format!("the term '{text}'"))?;
        monomials.extend(polynomial.into_iter().map(|(monomial, _)| monomial));
    }
    for (axis, name) in COORDINATES[..3].iter().enumerate().skip(data.grid.space.len()) {
        let is_along = |atom: &Atom| match atom {
            Atom::Factor(factor) => factor.orders[axis] > 0,
            other => *other == Atom::Coordinate(axis),
        };
        ensure!(
            !monomials.iter().flat_map(Monomial::all_atoms).any(is_along),
            "a term is in {name}, and the data has no {name}"
        );
    }
    ensure!(!monomials.is_empty(), "the library is empty; name some --terms");
    let terms = iproduct!(0..data.fields.len(), monomials).unique();
    let terms = terms.map(|(field, monomial)| Term { field, monomial }).collect_vec();
    ensure!(
        terms.len() <= MAX_TERMS,
        "the library has more than {MAX_TERMS} terms; lower --degree or --derivatives"
    );
    Ok(Law {
        fields: data.fields.clone(),
        coefficients: vec![0.0; terms.len()],
        terms,
        scheme: Scheme::Central,
        accuracy: 2,
        ..Default::default()
    })
}
