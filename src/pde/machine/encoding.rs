//! Finishes a program: gives its values slots, encodes it as words, and fills in the shader for it.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::json;

use super::code::{Code, Form, Instruction, Operand, Value};
use super::{Machine, Task};
use crate::gpu::{Shader, Tiling};
use crate::tensor::{DType, Tensor};

/// A program on the device.
pub(super) struct Program {
    pub shader: Shader,
    pub words: Tensor,
    pub tables: Tensor,
    /// The banks of scratch, and the numbers that one job has in each.
    pub banks: usize,
    pub bank_size: usize,
    pub has_sums: bool,
    pub dearest: usize,
}

/// Where everything is.
pub(super) struct Places {
    pub slots: HashMap<Value, usize>,
    /// How many slots there are, and how many of the first are of values that are kept.
    pub count: usize,
    pub kept: usize,
    /// The word at which each instruction starts, and the one after the last.
    pub starts: Vec<usize>,
}

impl Instruction {
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.operands
            .iter()
            .filter_map(|own| if let Operand::Slot(own) = own { Some(*own) } else { None })
    }

    /// Whether it copies a slot onto itself.
    fn is_idle(&self, slots: &HashMap<Value, usize>) -> bool {
        matches!(&self.form, Form::Combination(terms) if terms.len() == 1 && terms[0].is_whole())
            && self.values().map(|own| slots[&own]).all_equal()
    }
}

impl Code<'_> {
    /// The slot that was freed last is taken first, since it is still in the cache.
    fn places(&self) -> Places {
        let uses = self
            .instructions
            .iter()
            .enumerate()
            .flat_map(|(at, own)| own.values().map(move |value| (value, at)));
        let last: HashMap<Value, usize> = uses.collect();
        let kept = (0..self.are_kept.len())
            .filter(|&own| self.are_kept[own] && last.contains_key(&Value(own)));
        let mut slots: HashMap<Value, usize> = kept.map(Value).zip(0..).collect();
        let (kept, mut count, mut free, mut starts) =
            (slots.len(), slots.len(), Vec::new(), vec![0]);
        for (at, instruction) in self.instructions.iter().enumerate() {
            let (old, new): (Vec<_>, Vec<_>) =
                instruction.values().unique().partition(|own| slots.contains_key(own));
            let ends = |own: &&Value| last[*own] == at && !self.are_kept[own.0];
            let mut ended = old.iter().rev().filter(ends).map(|own| slots[own]).collect_vec();
            if instruction.works_in_place {
                free.append(&mut ended);
            }
            for value in &new {
                let slot = free.pop().unwrap_or(count);
                count = count.max(slot + 1);
                slots.insert(*value, slot);
            }
            free.extend(ended.into_iter().chain(new.iter().filter(ends).map(|own| slots[own])));
            starts.push(
                starts[at]
                    + if instruction.is_idle(&slots) { 0 } else { 3 + instruction.operands.len() },
            );
        }
        Places { slots, count, kept, starts }
    }

    /// The words, and the cost of the dearest wave.
    fn words(&self, Places { slots, starts, .. }: &Places, kinds: &[&str]) -> (Vec<u32>, usize) {
        let word = |operand: &Operand| match *operand {
            Operand::Number(number) => number,
            Operand::Slot(value) => slots[&value],
            Operand::Jump(label) => starts[self.labels[label.0]],
            Operand::Data(place) => starts[starts.len() - 1] + place,
        };
        let running = self.instructions.iter().filter(|own| !own.is_idle(slots)).collect_vec();
        let costs = self.wave_costs(&running, slots);
        let words = running.iter().zip(&costs).flat_map(|(own, &cost)| {
            let kind = kinds.iter().position(|kind| *kind == own.kind).expect("it is among them");
            [kind, 3 + own.operands.len(), cost].into_iter().chain(own.operands.iter().map(word))
        });
        let words = words.map(|own| own as u32).chain(self.data.iter().copied()).collect();
        (words, costs.into_iter().fold(0, usize::max))
    }

    pub fn finish(mut self, task: &Task) -> Result<Program> {
        let Machine { gpu, system, record, settings, workers, .. } = self.machine;
        if workers.crew > 1 && gpu.tiling() == Tiling::Workgroup {
            self.sort_into_waves();
        }
        // Old Mesa also takes a turn of each loop in the branches that it does not take.
        if workers.crew == 1 && gpu.summary().is_cpu && gpu.limits_loops() {
            let kinds = self.instructions.iter().map(|own| &own.kind).unique().count();
            self.instructions.iter_mut().for_each(|own| own.cost += 2 * kinds);
        }
        let (mesh, dtype, state_size, places) =
            (&system.mesh, settings.dtype, self.machine.state_size(), self.places());
        let all = self.instructions.iter().map(|own| &*own.kind).sorted().dedup();
        let sweeps = all.filter(|own| !self.steering.contains(own)).collect_vec();
        let (words, dearest) =
            self.words(&places, &sweeps.iter().chain(&self.steering).copied().collect_vec());
        let (resident, held) = self.resident(&places).unzip();
        // An odd number of cache lines keeps the slots from competing for the same ones.
        let slot_size = 16
            * (state_size
                .max(mesh.cells())
                .max(held.unwrap_or(0))
                .max(8 * workers.crew)
                .div_ceil(16)
                | 1);
        let bank_slots = (gpu.max_binding() / (slot_size * dtype.bytes())).min(places.count);
        let (has_pairs, banks) =
            (self.machine.has_pairs(), places.count.div_ceil(bank_slots.max(1)));
        let others = if *task == (Task::Advance { logs: false }) { 5 } else { 7 };
        ensure!(
            bank_slots > 0
                && others + banks + usize::from(has_pairs) * (banks + 1) <= gpu.max_buffers()
                && self.tables.len() * dtype.bytes() <= gpu.max_binding(),
            "a grid of {} points is too large for {}; use a coarser one, or another device",
            mesh.points(),
            gpu.summary().name
        );
        let resident = resident.filter(|_| banks == 1);
        let combinations = self.combinations.iter().enumerate().filter(|_| resident.is_none());
        let mut defines = json!({
            "dtype": dtype,
            "team": workers.team,
            "crew": workers.crew,
            "lockstep": gpu.runs_in_lockstep() && workers.team == gpu.lanes(),
            "pairs": has_pairs,
            "points": mesh.in_three(1, |axis| mesh.axes[axis].points),
            "size": mesh.in_three(1, |axis| mesh.axes[axis].size),
            "strip": mesh.strip,
            "word": self.word(),
            "run": self.run(),
            "slot_size": slot_size,
            "state_size": state_size,
            "banks": banks,
            // Programs that differ in their slots alone share a shader.
            "bank_slots": (banks > 1).then_some(bank_slots),
            "fields": record.fields,
            "scalars": record.scalars(),
            "first_time": record.first_time(),
            "time_size": record.time_size(),
            "mean_weight": if system.transform.is_some() { 2.0 } else { 1.0 } / mesh.points() as f64,
            "real_factors": system.linear.iter().flat_map(|own| own.along.iter().flatten()).all(|own| own.im == 0.0),
            "exponentials": self.machine.steps.first().map(|own| &own.tables),
            "by_field": system.transform.is_some() || !settings.roundings.is_empty(),
            "order": self.machine.tableau.error_order(),
            "replays": !matches!(task, Task::Advance { .. }),
            "sweeps": sweeps,
            "steering": self.steering,
            "combinations": combinations.map(|(number, own)| (format!("combination{number}"), own)).collect::<IndexMap<_, _>>(),
            "passes": self.passes,
            "summed": self.summed,
            "resident": resident,
        });
        self.define_transform(&mut defines);
        Ok(Program {
            shader: Shader::new("solver/machine.wgsl", defines),
            words: Tensor::from_bytes(
                gpu,
                &[words.len()],
                DType::F32,
                bytemuck::cast_slice(&words),
            ),
            tables: Tensor::from_f64(gpu, &[self.tables.len()], dtype, &self.tables),
            bank_size: bank_slots * slot_size,
            has_sums: !self.summed.is_empty(),
            dearest,
            banks,
        })
    }
}
