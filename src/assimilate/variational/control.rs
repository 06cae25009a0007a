//! All that 4D-Var estimates, as one vector whose background is white noise: the first frame, any
//! model error, what enters at each open end, and the unknown parameters, in that order.

use std::ops::Range;

use itertools::{Itertools, izip};
use ndarray::{Array1, s};

use super::Background;
use super::inflow::Inflow;
use super::unknown::Unknown;
use crate::pde::Per;
use crate::tensor::Tensor;

/// The way from a control to what it stands for.
#[derive(Clone)]
pub struct Control {
    pub(super) background: Background,
    pub(super) inflows: Vec<Inflow>,
    pub(super) unknowns: Vec<Unknown>,
    /// What the variance of the inflows is multiplied by.
    inflow_gain: f64,
}

impl From<Background> for Control {
    fn from(background: Background) -> Self {
        Self { background, inflows: Vec::new(), unknowns: Vec::new(), inflow_gain: 1.0 }
    }
}

/// Consecutive ranges of these `sizes`, from `start` on.
fn ranges(start: usize, sizes: impl Iterator<Item = usize>) -> impl Iterator<Item = Range<usize>> {
    sizes.scan(start, |end, size| Some(std::mem::replace(end, *end + size)..*end))
}

impl Control {
    /// The length of a control.
    pub fn size(&self) -> usize {
        self.parts()[2]
    }

    /// Where the parts end that a window has to itself, that a sample has, and that all share.
    pub(super) fn parts(&self) -> [usize; 3] {
        let own = self.background.size() + self.inflows.iter().map(Inflow::size).sum::<usize>();
        let (of_sample, shared): (Vec<_>, Vec<_>) =
            self.unknowns.iter().partition(|own| own.per == Per::Sample);
        let [of_sample, shared] =
            [of_sample, shared].map(|own| own.into_iter().map(Unknown::size).sum::<usize>());
        [own, own + of_sample, own + of_sample + shared]
    }

    /// Each unknown, with its place in a control.
    pub(super) fn places(&self) -> impl Iterator<Item = (&Unknown, Range<usize>)> {
        izip!(&self.unknowns, ranges(self.parts()[0], self.unknowns.iter().map(Unknown::size)))
    }

    /// The first frame `[job, value]` of each of `controls`, and then its model errors.
    pub(super) fn frames(&self, controls: &Tensor) -> Vec<Tensor> {
        self.background.frames(&controls.slice(1, 0..self.background.size()))
    }

    /// Each field that has open ends, and its values there `[job, frame, point]`.
    pub(super) fn outside(&self, controls: &Tensor, first: &Tensor) -> Vec<(usize, Tensor)> {
        let places = ranges(self.background.size(), self.inflows.iter().map(Inflow::size));
        let each = izip!(&self.inflows, places).map(|(own, place)| {
            (own.field, own.frames(&(controls.slice(1, place) * self.inflow_gain.sqrt()), first))
        });
        each.into_grouping_map().sum().into_iter().sorted_by_key(|own| own.0).collect()
    }

    /// The values of each unknown.
    pub(super) fn parameters(&self, controls: &Tensor) -> impl Iterator<Item = (&Unknown, Tensor)> {
        self.places().map(|(own, place)| (own, own.values(&controls.slice(1, place))))
    }

    /// The bands whose variance can be fitted: the background's, and then one for the inflows.
    pub(super) fn band_count(&self) -> usize {
        self.background.band_count() + 1
    }

    /// The band of each value of a control, as far as the parameters.
    pub(super) fn bands(&self) -> Vec<usize> {
        let bands = self.background.bands().into_iter();
        bands.pad_using(self.parts()[0], |_| self.band_count() - 1).collect()
    }

    /// The same with each band's variance multiplied by its gain, if there are any.
    pub(super) fn with_gains(&self, gains: &[f64]) -> Self {
        Self {
            background: self.background.with_gains(gains),
            inflow_gain: gains.get(self.band_count() - 1).copied().unwrap_or(1.0),
            ..self.clone()
        }
    }

    /// See [`Background::smooth`].
    pub(super) fn smooth(&self, diagonal: &mut Array1<f64>) {
        self.background.smooth(diagonal.view_mut());
        for (own, place) in self.places() {
            own.field.iter().for_each(|field| field.smooth(diagonal.slice_mut(s![place.clone()])));
        }
    }
}
