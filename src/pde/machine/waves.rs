//! Groups sweeps into waves, within which no invocation waits for another. A wait is a barrier, or for
//! a crew the end of a dispatch, and on a GPU it takes longer than a small sweep does.

use std::collections::HashMap;

use itertools::Itertools;

use super::code::{Code, Form, Instruction, Value};

/// Beside a wave of this cost, a wait is nothing.
const LONG_WAVE: usize = 2000;

impl Instruction {
    /// Each value that it uses, and whether it may write that.
    fn accesses(&self, code: &Code<'_>) -> Vec<(Value, bool)> {
        let is_written = |place: usize| match self.form {
            Form::Pass(number, _) => place >= code.passes[number].sources,
            Form::Transform { is_inverse: true, .. } => place != 1,
            Form::Other if self.kind != "correct_rows" => true,
            _ => place == 0,
        };
        self.values().enumerate().map(|(place, own)| (own, is_written(place))).collect()
    }

    /// Whether each invocation uses the same places in both.
    fn is_aligned_with(&self, other: &Self) -> bool {
        match (&self.form, &other.form) {
            (Form::Combination(_), Form::Combination(_)) => true,
            (Form::Transform { .. }, _) => self.works_in_place && self.kind == other.kind,
            _ => false,
        }
    }
}

impl Code<'_> {
    fn is_sweep(&self, instruction: &Instruction) -> bool {
        !self.steering.contains(&*instruction.kind)
    }

    /// Whether one of two instructions writes what the other uses, if values are kept at these `homes`.
    fn conflict(&self, a: &Instruction, b: &Instruction, homes: impl Fn(Value) -> usize) -> bool {
        let mut pairs = a.accesses(self).into_iter().cartesian_product(b.accesses(self));
        pairs.any(|(a, b)| homes(a.0) == homes(b.0) && (a.1 || b.1))
    }

    /// Moves each sweep to the first wave that it can be in. That keeps more values alive at once.
    pub fn sort_into_waves(&mut self) {
        let (mut waves, mut first) = (Vec::<usize>::new(), 0);
        for (at, own) in self.instructions.iter().enumerate() {
            let follows_sweep = at > 0 && self.is_sweep(&self.instructions[at - 1]);
            if !(follows_sweep && self.is_sweep(own)) || self.labels.contains(&at) {
                first = at;
            }
            let earlier = (first..at).map(|at| (&self.instructions[at], waves[at]));
            let after = earlier
                .filter(|other| self.conflict(own, other.0, |value| value.0))
                .map(|(other, wave)| wave + usize::from(!own.is_aligned_with(other)));
            // No stretch of sweeps has more waves than instructions.
            waves.push(after.fold(first, usize::max));
        }
        let numbered = waves.into_iter().zip(std::mem::take(&mut self.instructions));
        self.instructions = numbered.sorted_by_key(|own| own.0).map(|own| own.1).collect();
    }

    /// The costs of the `instructions` that run. The last of a wave has those of all, and the others none.
    pub fn wave_costs(
        &self,
        instructions: &[&Instruction],
        slots: &HashMap<Value, usize>,
    ) -> Vec<usize> {
        let (mut costs, mut first) = (instructions.iter().map(|own| own.cost).collect_vec(), 0);
        for (at, own) in instructions.iter().enumerate().skip(1) {
            let may_join = |other: &&Instruction| {
                let is_apart = !self.conflict(own, other, |value| slots[&value]);
                self.is_sweep(other) && (is_apart || own.is_aligned_with(other))
            };
            let is_short = costs[at - 1] + costs[at] <= LONG_WAVE;
            if is_short && self.is_sweep(own) && instructions[first..at].iter().all(may_join) {
                costs[at] += std::mem::take(&mut costs[at - 1]);
            } else {
                first = at;
            }
        }
        costs
    }
}
