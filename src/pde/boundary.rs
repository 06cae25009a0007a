//! What happens at the ends of each axis.

use serde::{Deserialize, Serialize};

use super::{Law, Role, Sum};

/// What happens at both ends of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Boundary {
    /// The last point is next to the first.
    Periodic,
    /// The ends keep their initial values.
    Fixed,
    /// The slope at the ends is zero.
    ZeroFlux,
    /// What leaves is gone, and what enters comes from the data.
    Open,
    /// Each end has a [`Condition`].
    #[value(skip)]
    Mixed,
}

/// The boundary of each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Boundaries {
    /// The same for every axis.
    All(Boundary),
    /// One for each axis.
    PerAxis {
        /// Along x.
        x: Boundary,
        /// Along y, if not the same.
        y: Option<Boundary>,
        /// Along z, if not the same.
        #[serde(skip_serializing_if = "Option::is_none")]
        z: Option<Boundary>,
    },
}

impl Default for Boundaries {
    fn default() -> Self {
        Self::All(Boundary::Periodic)
    }
}

impl Boundaries {
    /// The boundary of axis 0 (x), 1 (y) or 2 (z).
    pub fn along(self, axis: usize) -> Boundary {
        match self {
            Self::All(all) => all,
            Self::PerAxis { x, y, z } => [None, y, z][axis].unwrap_or(x),
        }
    }

    /// These boundaries with that of `axis` replaced, on a grid of `dimensions` axes.
    pub fn with(self, axis: usize, boundary: Boundary, dimensions: usize) -> Self {
        let kind = |other| if other == axis { boundary } else { self.along(other) };
        let [y, z] = [1, 2].map(|other| (other < dimensions).then(|| kind(other)));
        let x = kind(0);
        if [y, z].iter().flatten().all(|&own| own == x) {
            Self::All(x)
        } else {
            Self::PerAxis { x, y, z }
        }
    }
}

impl std::fmt::Display for Boundaries {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        toml::Value::try_from(self).map_err(|_| std::fmt::Error)?.fmt(f)
    }
}

/// What holds for one variable at one end.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    /// It goes on at the other end.
    Periodic,
    /// Dirichlet, at the initial value.
    Fixed,
    /// What leaves is gone, and what enters is given.
    Open,
    /// Dirichlet.
    Value(Sum),
    /// Neumann or Robin: the derivative along the increasing axis.
    Slope(Sum),
}

impl End {
    /// That of both ends under `boundary`.
    pub fn of(boundary: Boundary) -> Option<Self> {
        match boundary {
            Boundary::Periodic => Some(Self::Periodic),
            Boundary::Fixed => Some(Self::Fixed),
            Boundary::ZeroFlux => Some(Self::Slope(Sum::default())),
            Boundary::Open => Some(Self::Open),
            Boundary::Mixed => None,
        }
    }

    /// As it is written in a file.
    pub fn text(&self, names: &[String]) -> String {
        let quoted = |sum: &Sum| toml::Value::from(sum.text(names));
        match self {
            Self::Periodic => r#""periodic""#.to_owned(),
            Self::Fixed => r#""fixed""#.to_owned(),
            Self::Open => r#""open""#.to_owned(),
            Self::Slope(sum) if sum.terms().next().is_none() => r#""zero-flux""#.to_owned(),
            Self::Value(sum) => format!("{{ value = {} }}", quoted(sum)),
            Self::Slope(sum) => format!("{{ slope = {} }}", quoted(sum)),
        }
    }

    /// Whether it is a slope of zero.
    pub fn is_zero_flux(&self) -> bool {
        matches!(self, Self::Slope(slope) if slope.number() == Some(0.0))
    }
}

/// An end that differs from its axis's [`Boundary`].
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// The variable, unless it holds for every field.
    pub variable: Option<usize>,
    /// The axis.
    pub axis: usize,
    /// The low end is 0, and the high end 1.
    pub side: usize,
    /// What holds there.
    pub end: End,
}

impl Law {
    /// What is stated for a `variable` at one `side` of an axis. A potential is zero there by
    /// default, and the rate of a field follows the field.
    pub fn end(&self, variable: usize, axis: usize, side: usize) -> Option<End> {
        let stated = |variable: Option<usize>| {
            let is_it =
                |own: &&Condition| (own.variable, own.axis, own.side) == (variable, axis, side);
            self.conditions.iter().find(is_it).map(|own| own.end.clone())
        };
        if self.boundary.along(axis) == Boundary::Periodic {
            return Some(End::Periodic);
        }
        stated(Some(variable)).or_else(|| match (self.role(variable), self.rate_of(variable)) {
            (Some(Role::Potential(_)), _) => Some(End::Value(Sum::default())),
            (Some(_), _) => None,
            (None, Some(field)) => Some(match self.end(field, axis, side)? {
                End::Value(value) => value.in_time(self).map_or(End::Fixed, End::Value),
                End::Slope(slope) => End::Slope(slope.in_time(self).unwrap_or_default()),
                other => other,
            }),
            (None, None) => stated(None).or(End::of(self.boundary.along(axis))),
        })
    }

    /// The same law with one `boundary` for every axis and field.
    pub fn with_boundary(self, boundary: Boundary) -> Self {
        Self { boundary: Boundaries::All(boundary), conditions: Vec::new(), ..self }
    }
}
