//! Methods of stepping in time. A step is a list of stages, whatever the method, and its tangent and
//! its adjoint are made from that list.

mod chebyshev;
mod exponential;
mod tableau;

pub use tableau::Tableau;

/// A number of the controller's that a weight is multiplied by. The last four are each method's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Register {
    One,
    Step,
    PerStep,
    Alpha,
    Omega,
    Beta,
    BetaOmega,
}

/// A term of a linear combination.
#[derive(Clone, Copy, Debug)]
pub(super) struct Part {
    pub stage: usize,
    pub weight: f64,
    pub register: Register,
    /// What each mode is multiplied by: L is number 0, and a method's [`Table`]s follow.
    pub table: Option<usize>,
}

impl Part {
    pub fn of(stage: usize, weight: f64, register: Register) -> Self {
        Self { stage, weight, register, table: None }
    }

    pub fn whole(stage: usize) -> Self {
        Self::of(stage, 1.0, Register::One)
    }

    pub fn through(table: usize, stage: usize) -> Self {
        Self { table: Some(table), ..Self::whole(stage) }
    }
}

/// A sum of exp(z) - 1, h phi1(z), h phi2(z) and h phi3(z) at each mode, for z = `node` h L.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(super) struct Table {
    pub node: f64,
    pub weights: [f64; 4],
}

/// A vector of the state's size.
#[derive(Clone, Debug)]
pub(super) enum Stage {
    /// The state that the step begins with.
    Start,
    Combination(Vec<Part>),
    /// The equation's rates at an earlier stage, at this share of the step.
    Rates(usize, f64),
    /// An earlier stage with the values that the ends have when the step is over.
    Constrained(usize),
    /// One that is only ever carried from the step before, and is zero in the first.
    Earlier,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    pub stages: Vec<Stage>,
    pub result: usize,
    pub error: usize,
    /// Stages that need no working out, each with the one of the step before that it equals. The first
    /// is the slope at the start.
    pub carried: Vec<[usize; 2]>,
    pub tables: Vec<Table>,
    /// How far it is stable along the negative real axis.
    pub reach: f64,
    /// Whether the state is spectra, whose rates leave out L.
    is_spectral: bool,
}

impl Step {
    fn new(is_spectral: bool) -> Self {
        Self { stages: vec![Stage::Start], is_spectral, ..Default::default() }
    }

    fn push(&mut self, stage: Stage) -> usize {
        self.stages.push(stage);
        self.stages.len() - 1
    }

    fn combine(&mut self, parts: impl IntoIterator<Item = Part>) -> usize {
        self.push(Stage::Combination(parts.into_iter().filter(|own| own.weight != 0.0).collect()))
    }

    /// The whole time derivative at a stage.
    fn slope(&mut self, stage: usize, at: f64) -> usize {
        let rates = self.push(Stage::Rates(stage, at));
        if self.is_spectral {
            self.combine([Part::whole(rates), Part::through(0, stage)])
        } else {
            rates
        }
    }

    /// One whose result is only the slope at its start, taken as `at` this share of a step.
    pub fn of_slope(is_spectral: bool, at: f64) -> Self {
        let mut step = Self::new(is_spectral);
        step.result = step.slope(0, at);
        step
    }

    /// y + h (a1 k1 + a2 k2 + ...) for each row of an explicit tableau.
    fn runge_kutta(tableau: &Tableau, is_spectral: bool) -> Self {
        let mut step = Self::new(is_spectral);
        let weighed = |slopes: &[usize], row: &[f64]| {
            Vec::from_iter(
                slopes.iter().zip(row).map(|(&own, &weight)| Part::of(own, weight, Register::Step)),
            )
        };
        let mut slopes = vec![step.slope(0, 0.0)];
        for row in &tableau.a {
            let stage = step.combine(weighed(&slopes, row).into_iter().chain([Part::whole(0)]));
            slopes.push(step.slope(stage, row.iter().sum()));
        }
        let next = step.combine(weighed(&slopes, &tableau.b).into_iter().chain([Part::whole(0)]));
        step.result = step.push(Stage::Constrained(next));
        slopes.push(step.slope(step.result, 1.0));
        step.error = step.combine(weighed(&slopes, &tableau.error));
        Self { carried: vec![[slopes[0], slopes[slopes.len() - 1]]], ..step }
    }

    /// The steps that a method chooses from. An implicit one has none, since its stages are loops.
    pub fn variants(tableau: &Tableau, is_spectral: bool) -> Vec<Self> {
        if tableau.is_implicit() {
            Vec::new()
        } else if tableau.is_exponential() {
            vec![Self { reach: tableau.reach, ..Self::exponential(tableau) }]
        } else if tableau.stages.is_empty() {
            vec![Self { reach: tableau.reach, ..Self::runge_kutta(tableau, is_spectral) }]
        } else {
            tableau.stages.iter().map(|&stages| Self::chebyshev(stages, is_spectral)).collect()
        }
    }
}
