//! Limited-memory BFGS, turned inside out so that many descents can share each evaluation.

use std::collections::VecDeque;

use ndarray::Array1;

/// The share of the promised decrease that a step must achieve.
const ARMIJO: f64 = 1e-4;
/// After this many failed steps in a row, the cost is lost in its own rounding.
const MOST_FAILURES: usize = 6;
/// The steps over which progress is judged.
const LOOK_BACK: usize = 5;
/// The most pairs that are remembered, and the most values in them.
const MEMORY: [usize; 2] = [30, 1 << 18];

/// One descent. Evaluate at [`trial`](Self::trial), and [`tell`](Self::tell) it the outcome.
pub(super) struct Lbfgs {
    pub trial: Array1<f64>,
    /// The best point so far.
    pub best: Array1<f64>,
    gradient: Array1<f64>,
    costs: Vec<f64>,
    /// The diagonal of a first guess at the inverse Hessian.
    preconditioner: Array1<f64>,
    /// The most that one step may change each coordinate.
    reach: Array1<f64>,
    /// Steps, the changes of gradient that they made, and the products of the two.
    pairs: VecDeque<(Array1<f64>, Array1<f64>, f64)>,
    failures: usize,
}

impl Lbfgs {
    pub fn new(start: Array1<f64>, preconditioner: Array1<f64>, reach: Array1<f64>) -> Self {
        let (gradient, costs, pairs, failures) = Default::default();
        Self {
            trial: start.clone(),
            best: start,
            gradient,
            costs,
            preconditioner,
            reach,
            pairs,
            failures,
        }
    }

    /// The least cost so far, unless none was finite.
    pub fn cost(&self) -> Option<f64> {
        self.costs.last().copied()
    }

    /// Whether the last few steps together gained less than `tolerance`.
    pub fn has_settled(&self, tolerance: f64) -> bool {
        let recent = self.costs.last_chunk::<{ LOOK_BACK + 1 }>();
        self.failures >= MOST_FAILURES
            || recent.is_some_and(|own| own[0] - own[LOOK_BACK] < tolerance)
    }

    pub fn tell(&mut self, cost: f64, gradient: Array1<f64>) {
        if self.failures >= MOST_FAILURES {
            return;
        }
        let is_finite = cost.is_finite() && gradient.sum().is_finite();
        match self.cost() {
            None if is_finite => {}
            // A start that cannot be evaluated moves towards zero.
            None => return self.fail(&self.trial * 0.5),
            Some(before) => {
                let step = &self.trial - &self.best;
                let slope = self.gradient.dot(&step);
                if !is_finite || cost > before + ARMIJO * slope {
                    let parabola = -slope / (2.0 * (cost - before - slope));
                    let share = if parabola.is_finite() { parabola.clamp(0.1, 0.5) } else { 0.1 };
                    return self.fail(&self.best + step * share);
                }
                let change = &gradient - &self.gradient;
                let curvature = step.dot(&change);
                if curvature > 0.0 {
                    self.pairs.push_front((step, change, curvature));
                    self.pairs.truncate((MEMORY[1] / gradient.len()).clamp(6, MEMORY[0]));
                }
            }
        }
        self.costs.push(cost);
        (self.best, self.gradient, self.failures) = (self.trial.clone(), gradient, 0);
        let step = self.newton_step();
        let excess = (&step / &self.reach).fold(1.0, |most: f64, own| most.max(own.abs()));
        self.trial.scaled_add(-excess.recip(), &step);
    }

    fn fail(&mut self, next: Array1<f64>) {
        (self.trial, self.failures) = (next, self.failures + 1);
    }

    /// The two-loop recursion.
    fn newton_step(&self) -> Array1<f64> {
        let (mut step, mut shares) = (self.gradient.clone(), Vec::new());
        for (moved, change, curvature) in &self.pairs {
            let share = moved.dot(&step) / curvature;
            step.scaled_add(-share, change);
            shares.push(share);
        }
        step *= &self.preconditioner;
        if let Some((_, change, curvature)) = self.pairs.front() {
            step *= curvature / (change * &self.preconditioner).dot(change);
        }
        for ((moved, change, curvature), share) in self.pairs.iter().zip(shares).rev() {
            let excess = share - change.dot(&step) / curvature;
            step.scaled_add(excess, moved);
        }
        step
    }
}
