//! Describes a program to `resident.wgsl`, if its grid is a line that is short enough for registers.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::Machine;
use super::code::{Code, Form, Instruction, Term};
use super::encoding::Places;
use crate::gpu::Target;

/// The most strips of a slot that an invocation holds.
const MOST_CHUNKS: usize = 8;
/// The operations of a program that is written out, beyond which it compiles too slowly to pay: under
/// FXC, for points, and for spectra, which gain the most.
const MOST_OPERATIONS: [usize; 3] = [2_500, 10_000, 40_000];
/// The steering instructions after which the next always follows.
const GO_ON: [&str; 7] = [
    "measure",
    "limit_proposal",
    "update_radius",
    "weigh_error",
    "start_steps",
    "log_step",
    "choose_variant",
];

impl Code<'_> {
    /// The words that a pass over strips takes from the invocation's own, and from others'.
    fn describe_strips(&self, number: usize, slots: &[usize], chunks: usize) -> Json {
        let (pass, mesh) = (&self.passes[number], &self.machine.system.mesh);
        let (words, all) = (mesh.strip / self.word(), mesh.cells() / self.word());
        let of_chunk = |chunk: usize| {
            pass.loads
                .iter()
                .map(|(source, offset)| (slots[*source], (chunk * words + offset[2]) % all))
                .collect_vec()
        };
        let loads = (0..chunks).map(of_chunk).collect_vec();
        let borrowed =
            loads.iter().flatten().filter(|own| own.1 >= chunks * words).unique().collect_vec();
        let shown = borrowed.iter().map(|(slot, index)| (slot, index % (chunks * words))).unique();
        json!({ "shown": shown.collect_vec(), "borrowed": borrowed, "loads": loads })
    }

    fn describe(
        &self,
        instruction: &Instruction,
        start: usize,
        places: &Places,
        chunks: usize,
    ) -> Json {
        let (slots, kind) =
            (instruction.values().map(|own| places.slots[&own]).collect_vec(), &*instruction.kind);
        match instruction.form {
            Form::Combination(ref terms) => {
                let term = |own: &Term| {
                    let factors =
                        own.table.map(|(table, is_conjugate)| (places.slots[&table], is_conjugate));
                    json!({ "slot": places.slots[&own.value], "weight": own.weight, "register": own.register as usize, "factors": factors })
                };
                json!({ "out": slots[0], "terms": terms.iter().map(term).collect_vec() })
            }
            Form::Pass(number, at) => {
                let mut own = if self.machine.system.transform.is_some() {
                    json!({ "slots": slots })
                } else {
                    self.describe_strips(number, &slots, chunks)
                };
                (own["pass"], own["at"], own["outs"]) =
                    (number.into(), at.into(), slots[self.passes[number].sources..].into());
                own
            }
            Form::Transform { table, is_inverse } => {
                json!({ "kind": kind, "out": slots[0], "source": slots[1], "table": table, "is_inverse": is_inverse })
            }
            Form::Other => {
                let (reads, writes) = match kind {
                    "read_given" | "read_table" | "read_trail" => (&[][..], &slots[..]),
                    "correct_rows" => (&slots[..], &slots[..1]),
                    _ => (&slots[..], &[][..]),
                };
                // These have fields at the points, even where the state is spectra.
                let is_state = !["read_given", "read_table", "add_to_results"].contains(&kind);
                let [reads, writes] = [reads, writes].map(|all| all.iter().unique().collect_vec());
                json!({ "kind": kind, "at": start, "slots": slots, "reads": reads, "writes": writes, "is_state": is_state })
            }
        }
    }

    /// The complex butterflies that an invocation has, if the state is spectra.
    fn rows(&self) -> Option<usize> {
        let real = self.machine.system.transform.as_ref()?.passes[0];
        Some((real.radix / 2 + 1).div_ceil(self.machine.workers.team))
    }

    /// The strips of a slot that an invocation holds, if the grid and the program allow it.
    fn chunks(&self) -> Option<usize> {
        let Machine { system, workers, settings, .. } = self.machine;
        let is_line = settings.unrolls && system.mesh.axes.len() == 1 && workers.crew == 1;
        let strips = system.mesh.cells() / system.mesh.strip;
        let chunks = match system.transform.as_ref().map(|own| &own.passes[..]) {
            Some([real, complex]) if system.has_symbols && complex.radix <= workers.team => {
                2 * (self.rows()? * complex.radix).max(real.radix.div_ceil(2))
            }
            Some(_) => return None,
            None => (strips.div_ceil(workers.team)..=MOST_CHUNKS)
                .find(|own| strips.is_multiple_of(*own))?,
        };
        let operations = self.instructions.iter().map(|own| match &own.form {
            Form::Combination(terms) => terms.len() * chunks * system.mesh.strip,
            Form::Pass(number, _) => {
                (self.passes[*number].steps.len() + 8 * self.passes[*number].halves.len())
                    * chunks
                    * system.mesh.strip
            }
            Form::Transform { .. } => 8 * chunks,
            Form::Other => 100 * own.values().count(),
        });
        let kind = if self.machine.gpu.target() == Target::Hlsl {
            0
        } else {
            1 + usize::from(system.has_symbols)
        };
        let is_short = operations.sum::<usize>() <= MOST_OPERATIONS[kind];
        (is_line && is_short && system.graph.matrices.is_empty()).then_some(chunks)
    }

    /// The description, and the numbers of a slot in which a workgroup leaves its registers.
    pub fn resident(&self, places: &Places) -> Option<(Json, usize)> {
        let (chunks, system) = (self.chunks()?, &self.machine.system);
        let tables = self.instructions.iter().filter_map(|own| match own.form {
            Form::Transform { table, .. } => Some((&own.kind, table)),
            _ => None,
        });
        let (real, complex): (Vec<_>, Vec<_>) =
            tables.unique().partition(|own| own.0.ends_with("real"));
        // A block starts wherever a jump lands, and after whatever may jump or stop.
        let steers = self
            .instructions
            .iter()
            .positions(|own| self.steering.contains(&*own.kind) && !GO_ON.contains(&&*own.kind));
        let repeats = self.instructions.iter().positions(|own| own.kind == "propose");
        let cuts = steers.map(|at| at + 1).chain(repeats).chain(self.labels.iter().copied());
        let cuts = cuts
            .chain([0, self.instructions.len()])
            .sorted()
            .dedup_by(|a, b| places.starts[*a] == places.starts[*b]);
        let block = |(first, end): (usize, usize)| {
            let instructions = (first..end)
                .map(|at| self.describe(&self.instructions[at], places.starts[at], places, chunks));
            json!({ "start": places.starts[first], "end": places.starts[end], "instructions": instructions.collect_vec() })
        };
        let tabulations =
            self.instructions.iter().filter(|own| own.kind == "tabulate_exponentials");
        let tabulated =
            tabulations.flat_map(|own| own.values().skip(1)).map(|own| places.slots[&own]);
        let description = json!({
            "tables": tabulated.collect_vec(),
            "twiddles": real.first().map(|own| own.1),
            "factors": complex,
            "modes": system.transform.as_ref().map(|own| own.passes[1].radix),
            "rows": self.rows(),
            "chunks": chunks,
            "slots": places.count,
            "kept": places.kept,
            "cost": self.instructions.iter().map(|own| own.cost).sum::<usize>(),
            "blocks": cuts.tuple_windows().map(block).collect_vec(),
        });
        Some((description, self.machine.workers.team * chunks * system.mesh.strip))
    }
}
