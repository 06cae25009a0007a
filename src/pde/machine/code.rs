//! A program while it is written: instructions on values.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexSet;

use super::Machine;
use super::operators::Encoded;
use super::passes::Description;
use crate::pde::space::Graph;
use crate::pde::time::Register;
use crate::tensor::DType;

/// The operations that an invocation does for one unit of an instruction's cost.
pub(super) const UNIT_WORK: usize = 32;
/// The operand that stands for no slot or table.
pub(super) const NOTHING: usize = u32::MAX as usize;

/// One field's worth of numbers. It has a slot from its first use to its last, or if kept for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value(pub usize);

/// A place in the program.
#[derive(Clone, Copy)]
pub(super) struct Label(pub usize);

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

/// What a shader knows of a term: the first term with its slot, its register, and any first term with
/// its factors and whether those are conjugated.
type TermKind = (usize, usize, Option<(usize, bool)>);

pub(super) struct Instruction {
    /// The name of its function in the shader.
    pub kind: String,
    pub operands: Vec<Operand>,
    pub cost: usize,
    /// Whether its first operand may have the slot of another that is used for the last time.
    pub works_in_place: bool,
    pub form: Form,
}

pub(super) enum Form {
    Combination(Vec<Term>),
    /// One of the passes, at this share of the step.
    Pass(usize, f64),
    /// A pass of a Fourier transform.
    Transform {
        table: usize,
        is_inverse: bool,
    },
    Other,
}

pub(super) struct Code<'a> {
    pub machine: &'a Machine,
    /// The system's, with any derivatives.
    pub graph: Graph,
    pub instructions: Vec<Instruction>,
    pub are_kept: Vec<bool>,
    pub labels: Vec<usize>,
    pub tables: Vec<f64>,
    numbers: HashMap<u64, usize>,
    pub data: Vec<u32>,
    pub steering: BTreeSet<&'static str>,
    pub combinations: IndexSet<Vec<TermKind>>,
    pub passes: IndexSet<Description>,
    /// The scalars whose gradient some pass adds to.
    pub summed: BTreeSet<usize>,
    pub encoded: Encoded,
    /// The values that lack the real pass of a Fourier transform, to or from the points.
    pub halves: HashSet<Value>,
    /// Where a crew leaves the parts of its sums.
    parts: Option<Value>,
}

impl<'a> Code<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            graph: machine.system.graph.clone(),
            instructions: Vec::new(),
            are_kept: Vec::new(),
            labels: Vec::new(),
            tables: Vec::new(),
            numbers: HashMap::new(),
            data: Vec::new(),
            steering: BTreeSet::new(),
            combinations: IndexSet::new(),
            passes: IndexSet::new(),
            summed: BTreeSet::new(),
            encoded: Encoded::default(),
            halves: HashSet::new(),
            parts: None,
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
            form: Form::Other,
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
            form: Form::Other,
        });
    }

    pub fn jump(&mut self, kind: &'static str, to: Label) {
        self.steer(kind, &[Operand::Jump(to)]);
    }

    /// The pairs that an invocation combines at once.
    pub fn run(&self) -> usize {
        let is_long = self.machine.state_size() >= 64 * self.machine.workers.team;
        if self.machine.gpu.suits_lavapipe() && is_long { 2 } else { 1 }
    }

    pub fn combine_into(&mut self, out: Value, terms: &[Term]) {
        let mut operands = vec![Operand::Slot(out)];
        for &Term { value, weight, table, .. } in terms {
            operands.extend([
                Operand::Slot(value),
                self.number(weight),
                table.map_or(Operand::Number(NOTHING), |own| Operand::Slot(own.0)),
            ]);
        }
        let first =
            |is_it: &dyn Fn(&Term) -> bool| terms.iter().position(is_it).expect("it is among them");
        let kind_of = |own: &Term| {
            let factors =
                own.table.map(|table| (first(&|other| other.table == Some(table)), table.1));
            (first(&|other| other.value == own.value), own.register as usize, factors)
        };
        let number = self.combinations.insert_full(terms.iter().map(kind_of).collect()).0;
        self.sweep(
            &format!("combination{number}"),
            operands,
            [self.machine.state_size().div_ceil(2 * self.run()), UNIT_WORK * (terms.len() + 1)],
        );
        self.in_place();
        self.mark(Form::Combination(terms.to_vec()));
    }

    /// Says what the last instruction is, for a program that is written out.
    pub fn mark(&mut self, form: Form) {
        self.instructions.last_mut().expect("there is one").form = form;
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

    /// The numbers that a pass moves with one load.
    pub fn word(&self) -> usize {
        if self.machine.has_pairs() { self.machine.system.mesh.strip.min(2) } else { 1 }
    }
}

impl Machine {
    pub(super) fn has_pairs(&self) -> bool {
        self.gpu.suits_lavapipe() && self.settings.dtype == DType::F32
    }
}
