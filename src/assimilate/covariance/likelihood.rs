//! Fits a blend to the readings, by the greatest marginal likelihood under weak priors.
//!
//! With K = H B H^T + R and the innovations d, the cost is (d^T K^-1 d + log det K) / 2, and its
//! derivative is trace((K^-1 - K^-1 d d^T K^-1) dK) / 2. Many readings are split into blocks that
//! count as independent: some dense and local, some thinned and wide.

use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis};
use rand::RngExt;
use rayon::prelude::*;

use super::entries::Pair;
use super::{Blend, Kernel, Sites, Statistics, Structure, Term};
use crate::assimilate::lbfgs::Lbfgs;
use crate::assimilate::linear::{Cholesky, quantile, root_mean_square};
use crate::assimilate::{Effort, Run};

/// A window of up to so many readings is one block. The blocks of a larger one have the fewer.
const BLOCK: [usize; 2] = [768, 256];
/// The pairs in all blocks together.
const PAIRS: usize = 300_000;
const MOST_WINDOWS: usize = 128;
const EVALUATIONS: usize = 80;
/// The least noise, relative to the innovations, that the f32 operators can work with.
const LEAST_NOISE: f64 = 1e-3;
/// The prior's widths for the logarithms of amplitudes, lengths and noise, and for growth.
const WIDTHS: [f64; 4] = [1.0, 2.0, 1.5, 0.5];
/// What other terms must add to the logarithm of the likelihood, to join those of the history's own
/// trajectories.
const OTHER_TERMS: f64 = 5.0;
/// Where those leave under this share of the innovations as noise, the others are first tested at these
/// shares of their first guesses. More noise may hide structure whose lengths only a fit finds.
const CLOSE: f64 = 0.03;
const FAINT: [f64; 4] = [0.008, 0.03, 0.125, 0.5];

/// Which of the history's structures a blend has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All of them, for windows as long as its trajectories.
    Trajectories,
    /// All but the EOFs of trajectories, which would give those very trajectories away.
    Stationary,
    /// Those of frames, for windows of any length.
    Frames,
}

/// The first guess and the centre of the prior, for `innovations` of each field's size.
fn first_guess(statistics: &Statistics, scope: Scope, innovations: &[f64], span: f64) -> Blend {
    use {Kernel::*, Structure::*};
    let space = &statistics.space;
    let across = (space.open_points() as f64).powf(1.0 / space.axes() as f64);
    let length = (across / 4.0).clamp(2.0, 20.0);
    let overall = root_mean_square(innovations.iter().filter(|&&own| own > 0.0));
    let has_history = statistics.size(Patterns) > 0.0;
    let is_windowed = scope != Scope::Frames && statistics.size(Trajectories) > 0.0;
    // A term's share of the innovations' size, or of the history's own if that is less.
    let term = |structure: Structure, kernels, share: f64, [reach, memory]: [f64; 2]| {
        let size = statistics.size(structure);
        let is_lasting = memory > 10.0;
        let amplitude = |own: f64| {
            share * if has_history && !is_lasting { (own / size).min(1.0) } else { own / size }
        };
        let amplitudes = match structure {
            Deviations | Plain => innovations.iter().map(|&own| amplitude(own).max(1e-8)).collect(),
            _ => vec![amplitude(overall).max(1e-8)],
        };
        let lengths = [vec![reach * length; space.axes().max(2)], vec![memory]].concat();
        (size > 1e-9).then_some(Term { structure, kernels, amplitudes, lengths, growth: 0.0 })
    };
    let (local, others) =
        (if has_history { Deviations } else { Plain }, if is_windowed { 0.3 } else { 1.0 });
    let terms = [
        term(Trajectories, [Constant; 2], 0.6, [1.0; 2]).filter(|_| scope == Scope::Trajectories),
        term(Spectrum, [Constant; 2], 0.6, [1.0; 2]).filter(|_| is_windowed),
        term(Patterns, [Constant, Exponential], 0.55 * others, [1.0, 2.0]),
        term(Patterns, [Constant, Exponential], 0.55 * others, [1.0, 300.0]),
        term(Climate, [Constant, Exponential], 0.55 * others, [1.0, 1000.0]),
        term(local, [Exponential; 2], 0.55 * others, [1.0, 1.0]),
        term(local, [Matern; 2], 0.3 * others, [0.3, 1.5]),
        term(local, [Gaussian; 2], 0.3 * others, [0.5, 2.0]),
        term(Plain, [Exponential; 2], 0.3 * others, [1.0, 100.0]),
    ];
    let noise = innovations.iter().map(|own| 0.05 * own.max(1e-6)).collect();
    Blend { terms: terms.into_iter().flatten().collect(), noise, span }
}

impl Blend {
    /// Each parameter as it is fitted, with the width of its prior.
    fn parameters(&self) -> Vec<(f64, f64)> {
        let of_term = |term: &Term| {
            let amplitudes = term.amplitudes.iter().map(|own| (own.ln(), WIDTHS[0]));
            let lengths = term.lengths.iter().map(|own| (own.ln(), WIDTHS[1]));
            amplitudes.chain(lengths).chain([(term.growth, WIDTHS[3])]).collect_vec()
        };
        self.terms
            .iter()
            .flat_map(of_term)
            .chain(self.noise.iter().map(|own| (own.ln(), WIDTHS[2])))
            .collect()
    }

    fn with(&self, parameters: &Array1<f64>) -> Self {
        let (mut blend, mut rest) = (self.clone(), parameters.iter());
        let mut next = || rest.next().expect("there is one for each").clamp(-40.0, 20.0);
        for Term { amplitudes, lengths, growth, .. } in &mut blend.terms {
            amplitudes.iter_mut().chain(lengths).for_each(|own| *own = next().exp());
            *growth = next();
        }
        blend.noise.iter_mut().for_each(|own| *own = next().exp());
        blend
    }

    /// The blend that suits the readings of `windows`, with each field's `noise` if that is known.
    pub fn fit(
        statistics: &Statistics,
        scope: Scope,
        windows: &[Run],
        noise: Option<&[f64]>,
        effort: &Effort,
    ) -> Self {
        let fields = statistics.space.fields;
        let windows = windows.iter().filter(|own| !own.readings.is_empty()).collect_vec();
        let windows = windows
            .iter()
            .step_by(windows.len().div_ceil(MOST_WINDOWS).max(1))
            .copied()
            .collect_vec();
        let span = windows
            .iter()
            .flat_map(|run| run.readings.iter().map(|own| run.in_frames(own.time)))
            .fold(1.0, f64::max);
        let outline = first_guess(statistics, scope, &vec![1.0; fields], span);
        let enough = windows
            .iter()
            .scan(0, |sum, run| (*sum < PAIRS / 16).then(|| *sum += run.readings.len()))
            .count();
        let all =
            windows[..enough].iter().map(|run| Sites::new(statistics, &outline, run)).collect_vec();

        let size = |field: usize| {
            let pairs = all.iter().flat_map(|own| izip!(&own.sites, &own.innovations));
            let own = pairs
                .filter(|(site, _)| site.footprint.field == field)
                .map(|(_, d)| d.abs())
                .collect_vec();
            // Of a field that is hardly read, the history is all that is known.
            let unread = if statistics.frames() > 0 { 0.02 } else { 0.5 };
            let plain = root_mean_square(&own);
            if own.len() < 4 {
                return plain.max(unread);
            }
            quantile(own, 0.95)
                .map_or(unread, |high| if high > 0.0 { plain.min(3.0 * high) } else { plain })
        };
        let sizes = (0..fields).map(size).collect_vec();
        let start = first_guess(statistics, scope, &sizes, span);
        let floors = sizes.iter().map(|size| LEAST_NOISE * size.max(1e-5)).collect_vec();
        let blocks = blocks(&windows[..enough], &all, effort);
        let fitted = |blend: &Self| blend.fitted(&blocks, noise, &floors, effort);
        let only = |is_kept: fn(&&Term) -> bool| Self {
            terms: start.terms.iter().filter(is_kept).cloned().collect(),
            ..start.clone()
        };
        let (simpler, price) = match scope {
            // A faint term costs the likelihood little, but blurs what the history knows exactly.
            Scope::Trajectories if start.is_windowed() => {
                (only(|term| term.is_windowed()), OTHER_TERMS)
            }
            // Beside a history's patterns, a few stations can mistake chance for smoothness. So the
            // smooth terms must pay for their parameters, by Schwarz's criterion.
            Scope::Frames if statistics.frames() > 0 => {
                let rough =
                    only(|term| !matches!(term.kernels[0], Kernel::Matern | Kernel::Gaussian));
                let readings = blocks.iter().map(|block| block.chosen.len()).sum::<usize>() as f64;
                let more = start.parameters().len() - rough.parameters().len();
                (rough, 0.5 * readings.ln() * more as f64)
            }
            _ => return fitted(&start).0,
        };
        let (simpler, simpler_cost) = fitted(&simpler);
        let is_close = izip!(&simpler.noise, &sizes).all(|(noise, size)| *noise < CLOSE * size);
        let others = &start.terms[simpler.terms.len()..];
        if scope == Scope::Trajectories && is_close && !simpler.would_gain(others, &blocks) {
            return simpler;
        }
        let (blend, cost) = fitted(&start);
        if cost + price < simpler_cost { blend } else { simpler }
    }

    /// Whether any of some `other` terms, made fainter, would raise the likelihood if it grew. This
    /// score test costs a tenth of a fit with them.
    fn would_gain(&self, others: &[Term], blocks: &[Block<'_>]) -> bool {
        FAINT.into_iter().any(|share| {
            let mut blend = Self { terms: [&self.terms, others].concat(), ..self.clone() };
            let added = blend.terms[self.terms.len()..].iter_mut();
            added.flat_map(|term| &mut term.amplitudes).for_each(|own| *own *= share);
            let mut slopes = blend.cost(blocks).1.into_iter();
            let gains = blend.terms.iter().map(|term| {
                let own = slopes
                    .by_ref()
                    .take(term.amplitudes.len() + term.lengths.len() + 1)
                    .collect_vec();
                own[..term.amplitudes.len()].iter().any(|&own| own < -1.0)
            });
            gains.collect_vec()[self.terms.len()..].contains(&true)
        })
    }

    /// Minus the logarithm of the likelihood, and its gradient in the parameters.
    fn cost(&self, blocks: &[Block<'_>]) -> (f64, Array1<f64>) {
        let parts: Vec<_> = blocks.par_iter().map(|block| block.cost(self)).collect();
        let none = (0.0, Array1::zeros(self.parameters().len()));
        parts.into_iter().fold(none, |sum, own| (sum.0 + own.0, sum.1 + own.1))
    }

    /// The most probable blend near this one, and its cost. No noise is below its field's floor.
    fn fitted(
        &self,
        blocks: &[Block<'_>],
        noise: Option<&[f64]>,
        floors: &[f64],
        effort: &Effort,
    ) -> (Self, f64) {
        let blend_at = |parameters: &Array1<f64>| {
            let blend = self.with(parameters);
            let free = blend.noise.clone();
            let levels =
                izip!(noise.unwrap_or(&free), floors).map(|(own, floor)| own.hypot(*floor));
            (Self { noise: levels.collect(), ..blend }, free)
        };
        let (centre, widths): (Vec<f64>, Vec<f64>) = self.parameters().into_iter().unzip();
        let (centre, widths) = (Array1::from(centre), Array1::from(widths));
        let ones = Array1::ones(centre.len());
        let mut descent = Lbfgs::new(centre.clone(), ones.clone(), ones * 1.5);
        for evaluation in 0.. {
            if descent.has_settled(0.5) || !effort.allows(evaluation / 3, EVALUATIONS / 3) {
                break;
            }
            let (blend, free) = blend_at(&descent.trial);
            let (cost, mut gradient) = blend.cost(blocks);
            for (slope, free, level) in
                izip!(gradient.iter_mut().skip(centre.len() - floors.len()), free, &blend.noise)
            {
                *slope *= f64::from(noise.is_none()) * (free / level).powi(2);
            }
            // The prior's tails are heavy, so that a term which is not needed can vanish.
            let strays = (&descent.trial - &centre) / &widths;
            let roots = (strays.pow2() / 4.0 + 1.0).sqrt();
            descent.tell(cost + 4.0 * (&roots - 1.0).sum(), gradient + strays / roots / &widths);
        }
        (blend_at(&descent.best).0, descent.cost().unwrap_or(f64::INFINITY))
    }
}

/// Some readings of one window.
struct Block<'a> {
    sites: &'a Sites<'a>,
    chosen: Vec<usize>,
    pairs: Vec<Pair>,
}

fn blocks<'a>(windows: &[&Run], all: &'a [Sites<'a>], effort: &Effort) -> Vec<Block<'a>> {
    let (mut random, mut choices, mut pairs) = (effort.random(0), Vec::new(), 0);
    let mut thinning = [1.0, 0.5, 0.0].into_iter().cycle();
    for round in 0..PAIRS / BLOCK[1] {
        for (run, sites) in izip!(windows, all) {
            let count = run.readings.len();
            if pairs >= PAIRS || (count <= BLOCK[0] && round > 0) {
                continue;
            }
            let mut chosen = run.shuffled(&mut random);
            if count > BLOCK[0] {
                let power = thinning.next().expect("it goes on");
                chosen.truncate(
                    (BLOCK[1] as f64 * (count as f64 / BLOCK[1] as f64).powf(0.15 + 0.85 * power))
                        as usize,
                );
                let centre = sites.positions[chosen[random.random_range(0..chosen.len())]];
                let square = |&index: &usize| {
                    izip!(sites.positions[index], centre).map(|(a, b)| (a - b).powi(2)).sum::<f64>()
                };
                chosen = chosen
                    .into_iter()
                    .k_smallest_by(BLOCK[1], |a, b| square(a).total_cmp(&square(b)))
                    .collect();
            }
            chosen.sort_unstable();
            pairs += chosen.len().pow(2) / 2;
            choices.push((sites, chosen));
        }
    }
    let block = |(sites, chosen): (&'a Sites<'a>, Vec<usize>)| Block {
        sites,
        pairs: sites.pairs([&chosen; 2], 0),
        chosen,
    };
    choices.into_par_iter().map(block).collect()
}

impl Block<'_> {
    /// Minus the logarithm of its likelihood, and the gradient in the blend's parameters.
    fn cost(&self, blend: &Blend) -> (f64, Array1<f64>) {
        let Self { sites, chosen, pairs } = self;
        let mut covariance = Array2::zeros((chosen.len(), chosen.len()));
        let parts = sites.add(
            blend,
            [chosen; 2],
            pairs,
            covariance.as_slice_mut().expect("it is contiguous"),
        );
        let whitening = Cholesky::new(&covariance).whitening();
        let white = whitening.dot(&sites.innovations.select(Axis(0), chosen));
        let (precision, solved) = (whitening.t().dot(&whitening), white.dot(&whitening));
        let weight = |i: usize, j: usize| precision[[i, j]] - solved[i] * solved[j];

        let site = |i: usize| &sites.sites[chosen[i]];
        let weights = pairs
            .iter()
            .map(|&Pair { indices: [i, j], .. }| if i == j { 0.5 } else { 1.0 } * weight(i, j))
            .collect_vec();
        let mut gradient = Vec::new();
        for (term, values) in izip!(&blend.terms, parts) {
            let (slopes, mut by_site, mut by_length) =
                (term.slopes(), vec![0.0; chosen.len()], [0.0; 4]);
            for (pair @ &Pair { indices: [i, j], .. }, weight, value) in
                izip!(pairs, &weights, values)
            {
                let (share, slopes) = (weight * value, slopes(pair));
                by_site[i] += share;
                by_site[j] += share;
                izip!(&mut by_length, slopes).for_each(|(sum, slope)| *sum += share * slope);
            }
            let (mut by_field, mut by_growth) = (vec![0.0; term.amplitudes.len()], 0.0);
            for (i, share) in by_site.into_iter().enumerate() {
                by_field[site(i).footprint.field % term.amplitudes.len()] += share;
                by_growth += share
                    * blend.phase(site(i).frame)
                    * f64::from(term.kernels[0] != Kernel::Constant);
            }
            let [in_space @ .., in_time] = by_length;
            let by_length = in_space.into_iter().take(term.lengths.len() - 1).chain([in_time]);
            gradient.extend(by_field.into_iter().chain(by_length).chain([by_growth]));
        }
        let mut by_noise = vec![0.0; blend.noise.len()];
        for (i, &index) in chosen.iter().enumerate() {
            by_noise[site(i).footprint.field] += weight(i, i) * sites.noise(blend, index).powi(2);
        }
        (
            0.5 * white.dot(&white) - whitening.diag().ln().sum(),
            gradient.into_iter().chain(by_noise).collect(),
        )
    }
}
