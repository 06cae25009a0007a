//! The ways from readings to a whole field, behind one call.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::forecast::in_windows_then_forecast;
use super::knowledge::Knowledge;
use super::network::Network;
use super::windows::in_windows;
use super::{Belief, gaps, local, variational};
use super::{Blend, Constraint, Effort, Ensemble, Kriging, Neighbourhood, Run, Space, Statistics};
use crate::data::{NamedWeights, Reading};

/// The most frames and values of a window, where no history sets its length.
const WINDOW: [usize; 2] = [256, 1 << 21];

/// A way to get from readings to the whole field.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// Space-time kriging.
    Kriging,
    /// The same, with the EOFs of the gappy record itself in place of a history's.
    OwnEofs,
    /// Kriging, corrected by a network.
    Network,
    /// 4D-Var on the whole state.
    Variational {
        /// The standardised error that the equation may make in each frame: zero under a strong
        /// constraint.
        model_error: f64,
    },
    /// A Gauss-Newton fit in the history's EOFs.
    Local {
        /// How far the equation is trusted.
        constraint: Constraint,
        /// The background, unless it is the whole history.
        neighbourhood: Option<Neighbourhood>,
    },
}

impl Method {
    pub(super) fn uses_equation(self) -> bool {
        match self {
            Self::Local { constraint, .. } => constraint != Constraint::None,
            _ => matches!(self, Self::Variational { .. }),
        }
    }
}

impl std::fmt::Display for Method {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (constraint, neighbourhood) = match *self {
            Self::Kriging => return write!(f, "kriging"),
            Self::OwnEofs => return write!(f, "kriging with the record's own EOFs"),
            Self::Network => return write!(f, "kriging corrected by a network"),
            Self::Variational { model_error: 0.0 } => return write!(f, "strong-constraint 4D-Var"),
            Self::Variational { .. } => return write!(f, "weak-constraint 4D-Var"),
            Self::Local { constraint, neighbourhood } => (constraint, neighbourhood),
        };
        let fit = match constraint {
            Constraint::Strong => "strong-constraint 4D-Var",
            Constraint::Weak => "weak-constraint 4D-Var",
            Constraint::None => "a fit with no equation",
        };
        write!(f, "{fit} in the history's EOFs")?;
        match neighbourhood {
            None => Ok(()),
            Some(Neighbourhood { neighbours, chart: 0, .. }) => {
                write!(f, ", near {neighbours} states")
            }
            Some(Neighbourhood { neighbours, chart, degree }) => {
                write!(
                    f,
                    ", on a surface of dimension {chart} and degree {degree} through {neighbours} states"
                )
            }
        }
    }
}

/// A method with all of its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimator {
    /// The method.
    pub method: Method,
    /// The covariance, for the methods that have one.
    pub blend: Blend,
    /// Each field's standardised noise, with what the method's model misses.
    pub noise: Vec<f64>,
    /// Whether that is settled. Otherwise the method estimates it, if it can.
    pub is_noise_known: bool,
    /// What 4D-Var multiplies the variance of each band of wavelength by, if it fits them.
    pub gains: Vec<f64>,
    /// The frames by which 4D-Var starts early, so that the first frame is one that the equation has
    /// made. Until it is settled, this is only the most.
    #[serde(default)]
    pub spin_up: usize,
    /// What is known of each of the equation's parameters before the readings.
    #[serde(default)]
    pub beliefs: Vec<Belief>,
    /// The controls that 4D-Var ended on in cross-validation. A model's file holds them among its
    /// arrays.
    #[serde(skip)]
    pub starts: NamedWeights,
    /// The weights of any network, which it holds likewise.
    #[serde(skip)]
    pub network: NamedWeights,
}

/// The frames of a window, for a blend that holds for any number.
pub(super) fn free_length(space: &Space) -> usize {
    (WINDOW[1] / (space.torus().size() * space.fields)).clamp(4, WINDOW[0])
}

/// The statistics of a gappy record itself.
pub(super) fn own_statistics(space: &Space, window: &Run) -> Statistics {
    let values = Reading::snapped(&window.readings, &window.times, &space.frame_shape());
    let frames = Array2::from_shape_vec((window.times.len(), space.size()), values)
        .expect("frames are whole");
    let (frames, rank) = gaps::filled(space, &frames);
    Statistics::of_frames(space, frames.view(), frames.nrows() as f64, rank.max(1))
}

impl Estimator {
    /// A `method` that has the noise of `blend`.
    pub(super) fn new(method: Method, blend: &Blend) -> Self {
        Self {
            method,
            blend: blend.clone(),
            noise: blend.noise.clone(),
            is_noise_known: false,
            gains: Vec::new(),
            spin_up: 0,
            beliefs: Vec::new(),
            starts: NamedWeights::new(),
            network: NamedWeights::new(),
        }
    }

    /// The ensemble of each of `runs`, and the estimator with whatever it fitted to them.
    pub(super) fn analyse(
        &self,
        knowledge: &Knowledge,
        runs: &[Run],
        effort: &Effort,
    ) -> Result<(Vec<Ensemble>, Self)> {
        let Knowledge { gpu, space, statistics, .. } = knowledge;
        let (Self { blend, .. }, mut fitted) = (self, self.clone());
        let kriging = Kriging::new(gpu, statistics, blend);
        let each = |windows: &[Run], analyse: &dyn Fn(&Run, &Effort) -> Result<Ensemble>| {
            windows
                .iter()
                .enumerate()
                .map(|(index, window)| analyse(window, &effort.part(index)))
                .try_collect()
        };
        let krige =
            |windows: &[Run]| each(windows, &|window, effort| kriging.analyse(window, effort));
        let settled = (&self.noise[..], self.is_noise_known);
        let like_history = || (runs, knowledge.history().frames());
        let mut ensembles = match self.method {
            Method::Kriging if blend.is_windowed() => {
                in_windows_then_forecast(knowledge, like_history(), effort, krige)?
            }
            // A record's lasting terms carry a shift on, which the history's own steps would undo.
            Method::Kriging if knowledge.history.as_ref().is_some_and(|own| !own.is_record) => {
                in_windows_then_forecast(knowledge, (runs, free_length(space)), effort, krige)?
            }
            Method::Kriging => in_windows(runs, free_length(space), krige)?,
            Method::OwnEofs => in_windows(runs, free_length(space), |windows| {
                each(windows, &|window, effort| {
                    Kriging::new(gpu, &own_statistics(space, window), blend).analyse(window, effort)
                })
            })?,
            Method::Network => {
                in_windows_then_forecast(knowledge, like_history(), effort, |windows| {
                    let (network, mut ensembles): (_, Vec<_>) =
                        (Network::new(space, windows[0].times.len()), krige(windows)?);
                    for (window, ensemble) in windows.iter().zip(&mut ensembles) {
                        network.correct(gpu, &self.network, window, ensemble)?;
                    }
                    Ok(ensembles)
                })?
            }
            Method::Variational { model_error } => {
                variational::analyse(knowledge, &mut fitted, model_error, runs, effort)?
            }
            Method::Local { constraint, neighbourhood } => {
                let mut fit = |runs: &[Run]| {
                    let (ensembles, own) = local::analyse(
                        knowledge,
                        (constraint, neighbourhood),
                        settled,
                        runs,
                        effort,
                    )?;
                    fitted.noise = own;
                    Ok(ensembles)
                };
                // Only a trajectory's first frame is like the history's first frames, and the
                // solver gives the rest.
                match constraint == Constraint::Strong && !knowledge.history().is_record {
                    true => fit(runs)?,
                    false => in_windows_then_forecast(knowledge, like_history(), effort, fit)?,
                }
            }
        };
        izip!(&mut ensembles, runs).for_each(|(own, run)| own.give(run, space.fields));
        Ok((ensembles, fitted))
    }
}
