//! A program while it is written: instructions on values, which are then given slots and encoded.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use itertools::Itertools;
use serde_json::json;

use super::operators::Encoded;
use super::{Machine, Task};
use crate::gpu::{Shader, Tiling};
use crate::pde::space::Graph;
use crate::pde::time::Register;
use crate::tensor::{DType, Tensor};

/// The operations that an invocation does for one unit of an instruction's cost.
pub(super) const UNIT_WORK: usize = 32;
/// The operand that stands for no slot or table.
pub(super) const NOTHING: usize = u32::MAX as usize;

/// One field's worth of numbers. It has a slot from its first use to its last, or if kept for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value(usize);

/// A place in the program.
#[derive(Clone, Copy)]
pub(super) struct Label(usize);

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Number(usize),
    Slot(Value),
    Jump(Label),
    /// A place among the words that follow the instructions.
    Data(usize),
}

/// A term of a combination, whose `table` of factors may be conjugated.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub value: Value,
    pub weight: f64,
    pub register: Register,
    pub table: Option<(Value, bool)>,
}

impl Term {
    pub fn of(value: Value, weight: f64, register: Register) -> Self {
        Self { value, weight, register, table: None }
    }

    pub fn whole(value: Value) -> Self {
        Self::of(value, 1.0, Register::One)
    }

    pub fn is_whole(&self) -> bool {
        matches!(self, Self { weight: 1.0, register: Register::One, table: None, .. })
    }
}

struct Instruction {
    /// The name of its function in the shader.
    kind: String,
    operands: Vec<Operand>,
    cost: usize,
    /// Whether its first operand may have the slot of another that is used for the last time.
    works_in_place: bool,
    /// Whether it only copies its second operand to its first.
    is_copy: bool,
}

pub(super) struct Code<'a> {
    pub machine: &'a Machine,
    /// The system's, with any derivatives.
    pub graph: Graph,
    instructions: Vec<Instruction>,
    are_kept: Vec<bool>,
    labels: Vec<usize>,
    pub tables: Vec<f64>,
    numbers: HashMap<u64, usize>,
    pub data: Vec<u32>,
    steering: BTreeSet<&'static str>,
    pub passes: IndexSet<serde_json::Value>,
    /// The scalars whose gradient some pass adds to.
    pub summed: BTreeSet<usize>,
    pub encoded: Encoded,
    /// Where a crew leaves the parts of its sums.
    parts: Option<Value>,
}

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

impl<'a> Code<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        let (
            instructions,
            are_kept,
            labels,
            tables,
            numbers,
            data,
            steering,
            passes,
            summed,
            encoded,
            parts,
        ) = Default::default();
        let graph = machine.system.graph.clone();
        Self {
            machine,
            graph,
            instructions,
            are_kept,
            labels,
            tables,
            numbers,
            data,
            steering,
            passes,
            summed,
            encoded,
            parts,
        }
    }

    /// A value that must not be used across a jump backwards.
    pub fn value(&mut self) -> Value {
        self.are_kept.push(false);
        Value(self.are_kept.len() - 1)
    }

    pub fn kept(&mut self) -> Value {
        self.are_kept.push(true);
        Value(self.are_kept.len() - 1)
    }

    /// One for each field.
    pub fn kept_state(&mut self) -> Vec<Value> {
        self.machine.system.state.iter().map(|_| self.kept()).collect()
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.labels[label.0] = self.instructions.len();
    }

    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.place(label);
        label
    }

    /// Where `values` start among the tables, which is at a pair.
    pub fn table(&mut self, values: impl IntoIterator<Item = f64>) -> usize {
        let start = self.tables.len().next_multiple_of(2);
        self.tables.resize(start, 0.0);
        self.tables.extend(values);
        start
    }

    pub fn number(&mut self, value: f64) -> Operand {
        let known = self.numbers.get(&value.to_bits()).copied();
        let place = known.unwrap_or_else(|| self.table([value]));
        self.numbers.insert(value.to_bits(), place);
        Operand::Number(place)
    }

    /// An instruction that goes over so many `items`, with so much `work` for each.
    pub fn sweep(&mut self, kind: &str, operands: Vec<Operand>, [items, work]: [usize; 2]) {
        let workers = self.machine.workers;
        let cost =
            4 + items.div_ceil(workers.team * workers.crew) * work.div_ceil(UNIT_WORK).max(1);
        self.instructions.push(Instruction {
            kind: kind.to_owned(),
            operands,
            cost,
            works_in_place: false,
            is_copy: false,
        });
    }

    /// Lets the last instruction write over what it reads.
    pub fn in_place(&mut self) {
        self.instructions.last_mut().expect("there is one").works_in_place = true;
    }

    /// An instruction that changes only the job's control.
    pub fn steer(&mut self, kind: &'static str, operands: &[Operand]) {
        self.steering.insert(kind);
        // A crew runs it along with the next sweep.
        let cost = usize::from(self.machine.workers.crew == 1);
        self.instructions.push(Instruction {
            kind: kind.to_owned(),
            operands: operands.to_vec(),
            cost,
            works_in_place: false,
            is_copy: false,
        });
    }

    pub fn jump(&mut self, kind: &'static str, to: Label) {
        self.steer(kind, &[Operand::Jump(to)]);
    }

    /// The pairs that an invocation combines at once.
    fn run(&self) -> usize {
        if self.machine.gpu.tiling() == Tiling::Registers
            && self.machine.state_size() >= 8 * self.machine.workers.team
        {
            4
        } else {
            1
        }
    }

    pub fn combine_into(&mut self, out: Value, terms: &[Term]) {
        let mut operands = vec![Operand::Slot(out)];
        for &Term { value, weight, register, table } in terms {
            let (table, is_conjugate) = table
                .map_or((Operand::Number(NOTHING), false), |own| (Operand::Slot(own.0), own.1));
            operands.extend([
                Operand::Slot(value),
                self.number(weight),
                Operand::Number(register as usize),
                table,
                Operand::Number(is_conjugate.into()),
            ]);
        }
        self.sweep(
            "combine_slots",
            operands,
            [self.machine.state_size().div_ceil(2 * self.run()), UNIT_WORK * (terms.len() + 1)],
        );
        self.in_place();
        let is_copy = matches!(terms, [own] if own.is_whole());
        self.instructions.last_mut().expect("there is one").is_copy = is_copy;
    }

    pub fn combine(&mut self, terms: &[Term]) -> Value {
        let out = self.value();
        self.combine_into(out, terms);
        out
    }

    pub fn copy(&mut self, to: &[Value], from: &[Value]) {
        to.iter().zip(from).for_each(|(&to, &from)| self.combine_into(to, &[Term::whole(from)]));
    }

    /// Adds the sums of `measure` in `linear.wgsl` to those of the control.
    pub fn measure(&mut self, values: [Value; 3]) {
        let is_shared = self.machine.workers.crew > 1;
        let parts = if is_shared { Some(self.parts.unwrap_or_else(|| self.kept())) } else { None };
        self.parts = parts;
        self.steering.insert("measure");
        self.sweep(
            "measure",
            values.into_iter().chain(parts).map(Operand::Slot).collect(),
            [self.machine.state_size() / 2 + 1, UNIT_WORK],
        );
        parts.into_iter().for_each(|own| self.steer("gather_sums", &[Operand::Slot(own)]));
    }

    /// The slot of each value, and how many there are. The one that was freed last is taken first,
    /// since it is still in the cache.
    fn allocate(&self) -> (HashMap<Value, usize>, usize) {
        let values = |own: &Instruction| {
            own.operands
                .iter()
                .filter_map(|own| if let Operand::Slot(own) = own { Some(*own) } else { None })
                .unique()
                .collect_vec()
        };
        let uses = self
            .instructions
            .iter()
            .enumerate()
            .flat_map(|(at, own)| values(own).into_iter().map(move |value| (value, at)));
        let last: HashMap<Value, usize> = uses.collect();
        let kept = (0..self.are_kept.len())
            .filter(|&own| self.are_kept[own] && last.contains_key(&Value(own)));
        let mut slots: HashMap<Value, usize> = kept.map(Value).zip(0..).collect();
        let (mut count, mut free) = (slots.len(), Vec::new());
        for (at, instruction) in self.instructions.iter().enumerate() {
            let (old, new): (Vec<_>, Vec<_>) =
                values(instruction).into_iter().partition(|own| slots.contains_key(own));
            let ends = |own: &&Value| last[*own] == at && !self.are_kept[own.0];
            let mut ended = old.iter().rev().filter(ends).map(|own| slots[own]).collect_vec();
            if instruction.works_in_place {
                free.append(&mut ended);
            }
            for value in &new {
                slots.insert(*value, free.pop().unwrap_or_else(|| (count, count += 1).0));
            }
            free.extend(ended.into_iter().chain(new.iter().filter(ends).map(|own| slots[own])));
        }
        (slots, count)
    }

    fn encode(&self, slots: &HashMap<Value, usize>) -> (Vec<u32>, IndexSet<&str>) {
        let is_idle = |own: &Instruction| {
            own.is_copy
                && matches!(own.operands[..2], [Operand::Slot(a), Operand::Slot(b)] if slots[&a] == slots[&b])
        };
        let mut starts = vec![0];
        for own in &self.instructions {
            starts.push(
                starts[starts.len() - 1] + if is_idle(own) { 0 } else { 3 + own.operands.len() },
            );
        }
        let kinds: IndexSet<&str> =
            self.instructions.iter().map(|own| &*own.kind).sorted().collect();
        let word = |operand: &Operand| match *operand {
            Operand::Number(number) => number,
            Operand::Slot(value) => slots[&value],
            Operand::Jump(label) => starts[self.labels[label.0]],
            Operand::Data(place) => starts[starts.len() - 1] + place,
        };
        let words = self.instructions.iter().filter(|own| !is_idle(own)).flat_map(|own| {
            let kind = kinds.get_index_of(&*own.kind).expect("it is among them");
            [kind, 3 + own.operands.len(), own.cost]
                .into_iter()
                .chain(own.operands.iter().map(word))
        });
        (words.map(|own| own as u32).chain(self.data.iter().copied()).collect(), kinds)
    }

    pub fn finish(self, task: &Task) -> Result<Program> {
        let Machine { gpu, system, record, settings, workers, .. } = self.machine;
        let (mesh, dtype, state_size) = (&system.mesh, settings.dtype, self.machine.state_size());
        let (slots, count) = self.allocate();
        let (words, kinds) = self.encode(&slots);
        // An odd number of cache lines keeps the slots from competing for the same ones.
        let slot_size = 16 * (state_size.max(mesh.cells()).max(8 * workers.crew).div_ceil(16) | 1);
        let bank_slots = (gpu.max_binding() / (slot_size * dtype.bytes())).min(count);
        let (has_pairs, banks) = (self.machine.has_pairs(), count.div_ceil(bank_slots.max(1)));
        let others =
            if *task == (Task::Advance { logs: false, lays_trail: false }) { 5 } else { 7 };
        ensure!(
            bank_slots > 0
                && others + banks + usize::from(has_pairs) * (banks + 1) <= gpu.max_buffers()
                && self.tables.len() * dtype.bytes() <= gpu.max_binding(),
            "a grid of {} points is too large for {}; use a coarser one, or another device",
            mesh.points(),
            gpu.summary().name
        );
        let mut defines = json!({
            "dtype": dtype,
            "team": workers.team,
            "crew": workers.crew,
            "lockstep": gpu.runs_in_lockstep(),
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
            "bank_slots": if banks > 1 { Some(bank_slots) } else { None },
            "fields": record.fields,
            "scalars": record.scalars(),
            "first_time": record.first_time(),
            "time_size": record.time_size(),
            "mean_weight": if system.transform.is_some() { 2.0 } else { 1.0 } / mesh.points() as f64,
            "by_field": system.transform.is_some() || !settings.roundings.is_empty(),
            "order": self.machine.tableau.error_order(),
            "replays": !matches!(task, Task::Advance { .. }),
            "kinds": kinds.iter().collect_vec(),
            "steering": self.steering,
            "passes": self.passes.iter().collect_vec(),
            "summed": self.summed,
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
            dearest: self.instructions.iter().map(|own| own.cost).max().unwrap_or(0),
            banks,
        })
    }

    /// The numbers that a pass moves with one load.
    pub fn word(&self) -> usize {
        if self.machine.has_pairs() { self.machine.system.mesh.strip.min(2) } else { 1 }
    }
}

impl Machine {
    fn has_pairs(&self) -> bool {
        self.gpu.suits_lavapipe() && self.settings.dtype == DType::F32
    }
}
