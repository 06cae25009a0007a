//! How draws are refined and how well that did in rehearsal, which a prior's file can carry.

use serde::{Deserialize, Serialize};

/// How far an equation is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trust {
    /// A trajectory is the solution from its first frame.
    Hard,
    /// It may depart from that solution as the history's trajectories do.
    Soft,
    /// The equation is left out.
    None,
}

/// The part of the history that regularises a fit: the states nearest to the estimate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbourhood {
    /// How many states.
    pub neighbours: usize,
    /// The dimension of the curved surface that is laid through them, or zero for none.
    pub chart: usize,
    /// The degree of that surface.
    pub degree: usize,
}

/// A way to get from readings to the whole field.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// The mean of the guided draws.
    Draws,
    /// Conditioning one Gaussian of the history's trajectories on the readings.
    LinearGaussian,
    /// A Gauss-Newton fit, under a Gaussian of a neighbourhood or else of the whole history.
    Fit {
        /// How far the equation is trusted.
        trust: Trust,
        /// The neighbourhood.
        local: Option<Neighbourhood>,
    },
    /// Kriging, with the covariance of the history's frames and a localised copy of it.
    Kriging {
        /// The range of the localised part, in steps of the grid.
        range: f64,
        /// Its weight.
        weight: f64,
    },
}

/// The method that did best on held-out history, hidden in the pattern of some readings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The method.
    pub method: Method,
    /// What the spread of its draws is multiplied by, so that it covered the truth as it should.
    pub calibration: f64,
    /// Its mean relative L2 error.
    pub expected: f64,
    /// That of the linear-Gaussian estimate.
    pub linear_gaussian: f64,
    /// That of the guided draws alone, if they were tried.
    pub draws: Option<f64>,
    /// That of the best refinement.
    pub refined: f64,
    /// The noise of each field's readings, in the data's units, if it was given.
    pub given_noise: Option<Vec<f64>>,
    /// The noise that the rehearsal had: the given one, or an estimate.
    pub noise: Vec<f64>,
    /// The equation that it had.
    pub law: Option<String>,
    /// A digest of the readings, which the plan holds for.
    pub readings: u32,
}

impl std::fmt::Display for Method {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (trust, local) = match *self {
            Self::Draws => return write!(f, "the guided draws alone"),
            Self::LinearGaussian => return write!(f, "a linear-Gaussian estimate"),
            Self::Kriging { range, .. } => {
                return write!(f, "kriging with a range of {range} points");
            }
            Self::Fit { trust: Trust::Hard, local } => {
                ("with the equation as a hard constraint", local)
            }
            Self::Fit { trust: Trust::Soft, local } => {
                ("with the equation as a soft constraint", local)
            }
            Self::Fit { trust: Trust::None, local } => ("with no equation", local),
        };
        write!(f, "a fit {trust}, regularised by ")?;
        match local {
            None => write!(f, "the whole history"),
            Some(Neighbourhood { neighbours, chart: 0, .. }) => {
                write!(f, "the {neighbours} nearest states")
            }
            Some(Neighbourhood { neighbours, chart, degree }) => write!(
                f,
                "a surface of dimension {chart} and degree {degree} through the {neighbours} nearest states"
            ),
        }
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { method, expected, linear_gaussian, refined, .. } = self;
        write!(f, "method: {method}\nexpected relative L2 error: {expected:.1e}\n")?;
        write!(f, "on held-out history: linear-Gaussian {linear_gaussian:.1e}, ")?;
        if let Some(draws) = self.draws {
            write!(f, "guided draws alone {draws:.1e}, ")?;
        }
        write!(f, "refinement {refined:.1e}")
    }
}
