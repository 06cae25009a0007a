//! The terms that an equation may be made of.

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};

use super::DiscoverOptions;
use crate::data::Dataset;
use crate::pde::{Factor, Monomial, Term, parse_polynomial};

const MAX_TERMS: usize = 2000;

/// Every product of up to `degree` of `factors`, the simplest first.
fn products(factors: &[Factor], degree: usize) -> impl Iterator<Item = Vec<Factor>> {
    (0..=degree).flat_map(|count| factors.iter().copied().combinations_with_replacement(count))
}

/// For one field on a line, every monomial in it and its derivatives. Otherwise that would be
/// thousands, so a monomial has at most one derivative.
fn usual_monomials(data: &Dataset, options: &DiscoverOptions) -> Result<Vec<Monomial>> {
    let dimensions = data.grid.space.len();
    let degree = options.degree.unwrap_or(3);
    let highest = options.derivatives.unwrap_or(if dimensions == 1 { 3 } else { 2 });
    ensure!(degree <= 6 && highest <= 6, "the degree and the derivatives are at most 6");
    let orders = iproduct!(0..=if dimensions == 1 { 0 } else { highest }, 0..=highest);
    let orders = orders.map(|(y, x)| [x, y]).filter(|[x, y]| x + y <= highest).collect_vec();
    let factors =
        iproduct!(orders, 0..data.fields.len()).map(|(orders, field)| Factor { field, orders });
    let (values, derivatives): (Vec<Factor>, Vec<Factor>) = factors.partition(|f| f.order() == 0);

    let all: Vec<Vec<Factor>> = if dimensions == 1 && values.len() == 1 {
        products(&[values, derivatives].concat(), degree).collect()
    } else {
        let carriers = products(&values, degree.saturating_sub(1)).take(MAX_TERMS);
        let transported =
            iproduct!(carriers, &derivatives).map(|(product, &d)| [product, vec![d]].concat());
        products(&values, degree).take(MAX_TERMS).chain(transported).collect()
    };
    Ok(all.into_iter().map(Monomial::new).collect())
}

/// The terms of every field's equation: those named, or else the usual ones.
pub(super) fn library(
    data: &Dataset,
    options: &DiscoverOptions,
    named: &[String],
) -> Result<Vec<Term>> {
    let mut monomials = Vec::new();
    for text in named {
        let polynomial =
            parse_polynomial(text, &data.fields).with_context(|| format!("the term '{text}'"))?;
        monomials.extend(polynomial.into_iter().map(|(monomial, _)| monomial));
    }
    if named.is_empty() {
        monomials = usual_monomials(data, options)?;
    }
    let uses_y = monomials.iter().flat_map(Monomial::factors).any(|factor| factor.orders[1] > 0);
    ensure!(
        !uses_y || data.grid.space.len() > 1,
        "a term has a derivative in y, and the data no y"
    );
    let terms = iproduct!(0..data.fields.len(), monomials).unique();
    let terms = terms.map(|(field, monomial)| Term { field, monomial }).collect_vec();
    ensure!(
        terms.len() <= MAX_TERMS,
        "the library has more than {MAX_TERMS} terms; lower --degree or --derivatives"
    );
    Ok(terms)
}
