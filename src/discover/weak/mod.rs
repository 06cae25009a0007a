//! The weak form: the equation is projected onto smooth test functions, which average the noise out
//! of its derivatives, and the sparsest equation that fits is chosen by regression.
//!
//! There is no window to tune. The rows fall into bands of frequency, and each band is weighed by
//! how well the equation fits there, so those that noise or coarse sampling spoils drop out.

mod bands;
mod projection;

use anyhow::Result;
use itertools::{Itertools, izip};
use nalgebra::DMatrix;
use rayon::prelude::*;

use super::deadline::{Deadline, in_time};
use super::evidence::Evidence;
use super::regression::{Regression, Subset, sum_of_squares};
use crate::data::Dataset;
use crate::gpu::Gpu;
use crate::pde::{ACCURACIES, Law, Outcome, Solver, SolverSettings, Stencil};
use crate::tensor::{DType, Tensor};
use bands::{Band, Piece};

const FIELD_TERMS: usize = 12;
/// What a term must gain in the logarithm of the misfit, in each round of weighing. Early rounds
/// are lenient, so that bands are not written off for a term that is still missing.
const TERM_COSTS: [f64; 7] = [0.15, 0.15, 0.3, 0.5, 1.0, 1.0, 1.0];
/// Misfit that is not noise does not average out, so it counts this many times.
const COHERENCE: f64 = 10.0;
/// The share of a correction's energy that counts as variance.
const DEFECT_DOUBT: f64 = 0.3;
/// A fit that leaves this share of the change unexplained is not the last word.
const ROUGH: f64 = 0.2;

/// One field's equation, with the bands' weights that it led to.
struct FieldFit {
    /// Over its own terms and itself.
    bands: Vec<Band>,
    weights: Vec<f64>,
    evidence: Evidence,
    chosen: Subset,
}

/// The share of a band's target that is signal, and none unless that is over half.
fn signal_share(band: &Band) -> f64 {
    let last = band.gram.nrows() - 1;
    Some(1.0 - band.noise[(last, last)] / band.gram[(last, last)])
        .filter(|&s| s > 0.5)
        .unwrap_or(0.0)
}

fn weighed(terms: &[usize], bands: &[Band], weights: &[f64], coefficients: &[f64]) -> Evidence {
    let sum = |part: fn(&Band) -> &DMatrix<f64>| -> DMatrix<f64> {
        izip!(bands, weights).map(|(band, &weight)| part(band) * weight).sum()
    };
    let (gram, noise) = (sum(|band| &band.gram), sum(|band| &band.noise));
    Evidence {
        terms: terms.to_vec(),
        noise: sum_of_squares(&noise, coefficients),
        regression: Regression::from_products(gram, Some(noise)),
    }
}

/// One over the variance of a band's rows under an equation.
fn weight(band: &Band, coefficients: &[f64]) -> f64 {
    let [left, noise] = [&band.gram, &band.noise].map(|part| sum_of_squares(part, coefficients));
    let excess = (left - noise * (1.1 + 4.0 / band.rows.sqrt())).max(0.0);
    let rounding = 1e-13 * band.gram[(coefficients.len(), coefficients.len())] + 1e-100;
    // The correction comes from a simulation, which noise puts a little off. That error is coherent too.

    let doubt = (DEFECT_DOUBT * band.defects[0]).min(100.0 * noise);
    signal_share(band).powi(2) * band.rows / (noise + COHERENCE * excess + doubt + rounding)
}

impl FieldFit {
    fn new(library: &Law, field: usize, all: &[Band], deadline: Deadline) -> Result<Self> {
        let monomials = library.terms.iter().map(|term| &term.monomial).unique().collect_vec();
        let terms = library.terms.iter().positions(|term| term.field == field).collect_vec();
        let column = |&i: &usize| monomials.iter().position(|m| **m == library.terms[i].monomial);
        let own = terms.iter().filter_map(column).chain([monomials.len() + field]).collect_vec();
        let pick = |all: &DMatrix<f64>| all.select_rows(&own).select_columns(&own);
        let pick = |band: &Band| Band {
            pitch: band.pitch,
            rows: band.rows,
            gram: pick(&band.gram),
            noise: pick(&band.noise),
            defects: band.defects.select_rows(&[field]),
        };
        let bands = all.iter().map(pick).collect_vec();

        // Noise in a high derivative, or waves too fast for the frames, can drown the true equation
        // before the weights have had their say. So the first round is also tried without fine scales.
        let top = bands.iter().map(|band| band.pitch).max().unwrap_or(0);
        let pitches = (0..=top).rev().step_by(2).collect_vec();
        let fits = pitches
            .into_par_iter()
            .map(|pitch| Self::settled(&terms, bands.clone(), pitch, deadline));
        let better = |best: Self, next: Self| {
            if next.information() > 1.01 * best.information() { next } else { best }
        };
        let mut best =
            fits.collect::<Result<Vec<_>>>()?.into_iter().reduce(better).expect("there is a band");
        best.prefer_own_derivatives(library, field);
        Ok(best)
    }

    /// Of equations that the data cannot tell apart, takes the one in which a field is carried and
    /// spread by its own derivatives: `v*u_y` and not `v*v_x`, in a flow without vorticity.
    fn prefer_own_derivatives(&mut self, library: &Law, field: usize) {
        let foreign = |subset: &Subset| {
            let terms = subset.support.iter().map(|&i| &library.terms[self.evidence.terms[i]]);
            let factors = terms.flat_map(|term| term.monomial.factors());
            factors.filter(|factor| factor.order() > 0 && factor.field != field).count()
        };
        while let Some((rival, _)) =
            self.evidence.rivals(&self.chosen).into_iter().find(|(rival, ambiguous)| {
                *ambiguous
                    && rival.support.len() == self.chosen.support.len()
                    && foreign(rival) < foreign(&self.chosen)
            })
        {
            self.chosen = rival;
        }
    }

    /// Fits and weighs in turn, beginning with the bands up to `pitch`.
    fn settled(
        terms: &[usize],
        bands: Vec<Band>,
        pitch: usize,
        deadline: Deadline,
    ) -> Result<Self> {
        // At first the bands count by their energy, on a scale where all misfit is significant.
        let first = |band: &Band| 1e12 * signal_share(band) * f64::from(band.pitch <= pitch);
        let mut weights = bands.iter().map(first).collect_vec();
        let mut evidence = weighed(terms, &bands, &weights, &vec![0.0; terms.len()]);
        let mut chosen = evidence.regression.fit(Vec::new());
        for (round, term_cost) in TERM_COSTS.into_iter().enumerate() {
            deadline.check()?;
            if round > 0 {
                weights = bands.iter().map(|band| weight(band, &chosen.coefficients)).collect();
                evidence = weighed(terms, &bands, &weights, &chosen.coefficients);
            }
            let subsets = evidence.regression.best_subsets(FIELD_TERMS, &chosen.support);
            chosen = evidence.choose(&subsets, term_cost).clone();
        }
        Ok(Self { bands, weights, evidence, chosen })
    }

    fn leaves_only_noise(&self) -> bool {
        self.evidence.excess(self.chosen.misfit) == 0.0
    }

    /// How much the equation tells about the field's change, over the bands where it tells anything.
    fn information(&self) -> f64 {
        let (fitted, last) = (&self.chosen.coefficients, self.chosen.coefficients.len());
        let told = |band: &Band| {
            let share = sum_of_squares(&band.gram, fitted) / band.gram[(last, last)];
            -band.rows * share.clamp(1e-12, 1.0).ln()
        };
        self.bands.iter().filter(|band| signal_share(band) > 0.0).map(told).sum()
    }

    /// By how much this fits better than `other`, beyond the price of its extra terms and of one
    /// more. Both are judged in every band that either of them fits.
    fn lead_over(&self, other: &Self) -> f64 {
        let weights = izip!(&self.weights, &other.weights).map(|(a, b)| a.max(*b)).collect_vec();
        let [(own, misfit), (_, theirs)] = [self, other].map(|fit| {
            let evidence =
                weighed(&fit.evidence.terms, &fit.bands, &weights, &fit.chosen.coefficients);
            let misfit = evidence.regression.fit(fit.chosen.support.clone()).misfit;
            (evidence, misfit)
        });
        let sizes = [self, other].map(|fit| fit.chosen.support.len());
        let price = own.price(sizes[0].abs_diff(sizes[1]), misfit.min(theirs), 1.0) - own.floor();
        let lead = theirs - misfit + if sizes[0] > sizes[1] { -price } else { price };
        lead / own.price(1, misfit.min(theirs), 0.3).max(1e-100)
    }

    /// The energy that the equation leaves unexplained and that of the field's change, less noise.
    /// A band counts little if the noise in the equation's terms swamps it.
    fn energies(&self) -> [f64; 2] {
        let (fitted, none) =
            (&self.chosen.coefficients, &vec![0.0; self.chosen.coefficients.len()]);
        [fitted, none].map(|c| {
            let energy = |band: &Band| {
                let swamping =
                    sum_of_squares(&band.noise, fitted) / sum_of_squares(&band.gram, none);
                (sum_of_squares(&band.gram, c) - sum_of_squares(&band.noise, c))
                    / (1.0 + swamping).powi(2)
            };
            self.bands.iter().filter(|band| signal_share(band) > 0.0).map(energy).sum()
        })
    }
}

/// The equation that the weak form chooses.
pub(super) struct WeakFit {
    /// Its boundary is the library's, which has no part in the fit.
    pub law: Law,
    fields: Vec<FieldFit>,
}

impl WeakFit {
    /// Whether all that is left is noise or rounding, so that no other method could do better.
    pub fn is_settled(&self) -> bool {
        let is_settled = |FieldFit { evidence, chosen, .. }: &FieldFit| {
            chosen.misfit <= 0.3 * evidence.noise + evidence.floor()
        };
        self.fields.iter().all(is_settled) && self.unexplained() < ROUGH
    }

    /// Whether the misfit is no more than the noise might be.
    pub fn leaves_only_noise(&self) -> bool {
        self.is_settled() && self.fields.iter().all(FieldFit::leaves_only_noise)
    }

    /// Whether what is left is too small for any correction to matter.
    pub fn is_exact(&self) -> bool {
        let is_exact =
            |fit: &FieldFit| fit.chosen.misfit + fit.evidence.noise <= 0.01 * fit.evidence.floor();
        self.fields.iter().all(is_exact)
    }

    /// The share of the fields' change, noise aside, that the equation does not explain.
    pub fn unexplained(&self) -> f64 {
        let energies = self.fields.iter().map(FieldFit::energies);
        let [left, all] = energies.fold([0.0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]]);
        if all > 0.0 { (left.max(0.0) / all).sqrt() } else { 1.0 }
    }

    pub fn evidence(&self) -> impl Iterator<Item = &Evidence> {
        self.fields.iter().map(|fit| &fit.evidence)
    }
}

/// A history in working units, ready to be fitted.
pub(super) struct WeakForm<'a> {
    library: &'a Law,
    noise: &'a [f64],
    pieces: Vec<Piece>,
    /// The orders whose stencils leave most of the grid, the highest first.
    accuracies: Vec<usize>,
    seed: u64,
    deadline: Deadline,
}

impl<'a> WeakForm<'a> {
    /// Gives nothing if the grid is too small for the library's stencils.
    pub fn new(
        data: &Dataset,
        library: &'a Law,
        noise: &'a [f64],
        seed: u64,
        deadline: Deadline,
    ) -> Option<Self> {
        let factors = library.terms.iter().flat_map(|term| term.monomial.factors());
        let highest = factors.flat_map(|factor| factor.orders).max().unwrap_or(0);
        let margin = |accuracy: usize| Stencil::central([highest, 0], accuracy).radius(0);
        let shortest = data.grid.points().into_iter().min()?;
        let accuracies =
            ACCURACIES.into_iter().rev().filter(|&order| 4 * margin(order) <= shortest);
        let accuracies = accuracies.collect_vec();
        let pieces = bands::pieces(data, noise, margin(*accuracies.first()?));
        Some(Self { library, noise, pieces, accuracies, seed, deadline })
    }

    /// The highest order of differences is the nearest to the continuum, so it stands unless the
    /// data shows the marks of a lower one. It chooses among the orders that it has time for, if any.
    pub fn fit(&self, report: &dyn Fn(f64)) -> Result<Option<WeakFit>> {
        let fits = self.accuracies.iter().enumerate().map(|(done, &accuracy)| {
            report(done as f64 / self.accuracies.len() as f64);
            let mut law = Law { accuracy, ..self.library.clone() };
            let bands = bands::bands(&self.pieces, &law, self.noise, self.seed, self.deadline)?;
            let fields = (0..law.fields.len())
                .map(|field| FieldFit::new(&law, field, &bands, self.deadline));
            let fields: Vec<_> = fields.try_collect()?;
            for FieldFit { evidence, chosen, .. } in &fields {
                izip!(&evidence.terms, &chosen.coefficients)
                    .for_each(|(&i, &v)| law.coefficients[i] = v);
            }
            Ok(WeakFit { law: law.pruned(), fields })
        });
        let better = |best: WeakFit, next: WeakFit| {
            let lead: f64 = izip!(&next.fields, &best.fields).map(|(a, b)| a.lead_over(b)).sum();

            let is_simpler = next.law.terms.len() < best.law.terms.len();
            if lead > if is_simpler { -2.0 } else { 1.0 } { next } else { best }
        };
        fits.map(in_time).process_results(|fits| fits.map_while(|fit| fit).reduce(better))
    }

    /// The frames of all pieces.
    pub fn frames(&self) -> usize {
        self.pieces.iter().map(|piece| piece.grid.times.len()).sum()
    }

    /// Measures the error of the quadrature in time on simulations of `law` at the data's own
    /// times, where nothing else is left, and takes it out of later fits.
    pub fn correct_quadrature(&mut self, gpu: &Gpu, law: &Law) -> Result<()> {
        for pieces in self.pieces.chunk_by_mut(|a, b| a.grid.times.len() == b.grid.times.len()) {
            let (grid, length) = (&pieces[0].grid, pieces[0].values.len());
            let size = length / grid.times.len();
            let max_steps = 2000 * grid.times.len();
            let Deadline(deadline) = self.deadline;
            let settings = SolverSettings {
                rtol: 5e-7,
                atol: 5e-7,
                max_steps,
                deadline,
                unrolls: false,
                ..Default::default()
            };
            let firsts =
                pieces.iter().flat_map(|piece| &piece.values[..size]).copied().collect_vec();
            let shape = [vec![pieces.len()], grid.points(), vec![law.fields.len()]].concat();
            let times = pieces.iter().map(|piece| piece.grid.times.clone()).collect_vec();
            let solution = Solver::new(gpu, law, grid, &settings)?
                .solve(&Tensor::from_f64(gpu, &shape, DType::F32, &firsts), &times)?;
            let later = solution.states.read_f64()?;
            for (piece, later, outcome) in
                izip!(pieces, later.chunks(length - size), solution.outcomes)
            {
                self.deadline.check()?;
                let simulated = [&piece.values[..size], later].concat();
                piece.defects =
                    (outcome == Outcome::Finished).then(|| piece.residuals(law, &simulated));
            }
        }
        Ok(())
    }
}
