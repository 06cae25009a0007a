//! The part of a control that stands for an unknown parameter: theta = centre exp(width z), or
//! centre + width z where the sign is not known. z is one control, or a smooth field of them.

use itertools::izip;
use ndarray::{Array1, Array2};

use super::Background;
use crate::assimilate::Model;
use crate::assimilate::covariance::upload;
use crate::assimilate::{Belief, Space};
use crate::pde::{Parameter, Per};
use crate::tensor::Tensor;

/// The waves across the domain beyond which a map's spectrum falls.
const KNEE: f64 = 1.5;
/// The standard deviation of a map about its own mean, as a share of that mean's.
const RELIEF: f64 = 0.6;

#[derive(Clone)]
pub(super) struct Unknown {
    /// Its place among the law's parameters, and its number as a variable.
    pub index: usize,
    pub variable: usize,
    pub per: Per,
    pub width: f64,
    pub is_guess: bool,
    centre: Tensor,
    is_logarithmic: bool,
    /// For a map, the covariance of z.
    pub field: Option<Background>,
}

/// Matérn's spectrum of order 3/2 `[mode, 1]`, and a level that is as uncertain as one number is.
fn map_spectrum(space: &Space) -> Array2<f64> {
    let torus = space.torus();
    let variance = |(mode, _): (usize, usize)| {
        let waves =
            izip!(torus.cycles(mode), space.points).map(|(own, points)| own * points as f64);
        let square: f64 = waves.map(|own| (own / KNEE).powi(2)).sum();
        (1.0 + square).powf(-1.5 - 0.5 * space.axes() as f64)
    };
    let mut spectrum = Array2::from_shape_fn((torus.size(), 1), variance);
    spectrum *= RELIEF * RELIEF * torus.size() as f64 / spectrum.sum();
    spectrum[[0, 0]] += torus.size() as f64;
    spectrum
}

impl Unknown {
    /// Those that `beliefs` leave open: first the ones that each sample has to itself.
    pub fn all(model: &Model, beliefs: &[Belief]) -> Vec<Self> {
        let unknown =
            |(index, ((variable, parameter), belief)): (usize, ((_, &Parameter), &Belief))| {
                let points = model.points();
                let space = Space { fields: 1, mask: vec![false; points], ..model.space.clone() };
                let field = (parameter.per == Per::Point).then(|| {
                    let (spectrum, mean) = (map_spectrum(&space), Array1::zeros(points));
                    Background::of(
                        &model.gpu,
                        &space,
                        (&mean, spectrum),
                        &Array2::zeros((0, points)),
                    )
                });
                Self {
                    index,
                    variable,
                    per: parameter.per,
                    width: belief.width.unwrap_or(1.0),
                    is_guess: belief.is_guess,
                    centre: upload(&model.gpu, &Array1::from(belief.centre.clone())),
                    is_logarithmic: belief.is_logarithmic,
                    field,
                }
            };
        let open =
            izip!(model.law.parameters(), beliefs).enumerate().filter(|own| !own.1.1.is_settled());
        let mut all: Vec<Self> = open.map(unknown).collect();
        all.sort_by_key(|own| own.per != Per::Sample);
        all
    }

    /// The length of its control.
    pub fn size(&self) -> usize {
        self.field.as_ref().map_or(1, Background::size)
    }

    /// Its values in the data's units for each of its own `controls`: `[job]` or `[job, point]`.
    pub fn values(&self, controls: &Tensor) -> Tensor {
        let change = match &self.field {
            Some(field) => field.frames(controls).remove(0),
            None => controls.reshape(&controls.shape()[..1]),
        } * self.width;
        if self.is_logarithmic { change.exp() * &self.centre } else { change + &self.centre }
    }
}
