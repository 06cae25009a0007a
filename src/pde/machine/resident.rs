//! Describes a program to `resident.wgsl`, if its grid is a line that is short enough for registers.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::code::{Code, Form, Instruction};
use super::encoding::Places;
use crate::gpu::Target;

/// The most strips of a slot that an invocation holds.
const MOST_CHUNKS: usize = 8;
/// The operations of a program that is written out. Beyond these it compiles too slowly to pay, and
/// FXC sooner.
const MOST_OPERATIONS: [usize; 2] = [24_000, 2_500];
/// The steering instructions after which the next always follows.
const GO_ON: [&str; 5] = ["measure", "weigh_error", "start_steps", "log_step", "choose_variant"];

impl Code<'_> {
    fn describe(
        &self,
        instruction: &Instruction,
        start: usize,
        places: &Places,
        chunks: usize,
    ) -> Json {
        let slots = instruction.values().map(|own| places.slots[&own]).collect_vec();
        let mesh = &self.machine.system.mesh;
        match &instruction.form {
            Form::Combination(terms) => {
                let terms = terms
                    .iter()
                    .map(|own| (places.slots[&own.value], own.weight, own.register as usize));
                json!({ "out": slots[0], "terms": terms.collect_vec() })
            }
            &Form::Pass(number, at) => {
                let (pass, words, all) =
                    (&self.passes[number], mesh.strip / self.word(), mesh.cells() / self.word());
                let of_chunk = |chunk: usize| {
                    pass.loads
                        .iter()
                        .map(|(source, offset)| (slots[*source], (chunk * words + offset[2]) % all))
                        .collect_vec()
                };
                let loads = (0..chunks).map(of_chunk).collect_vec();
                let borrowed = loads
                    .iter()
                    .flatten()
                    .filter(|own| own.1 >= chunks * words)
                    .unique()
                    .collect_vec();
                let shown =
                    borrowed.iter().map(|(slot, index)| (slot, index % (chunks * words))).unique();
                json!({ "pass": number, "at": at, "shown": shown.collect_vec(), "borrowed": borrowed, "loads": loads, "outs": slots[pass.sources..] })
            }
            Form::Other => {
                // Those that write have their result first.
                let is_read = instruction.kind.starts_with("read_");
                let writes = usize::from(is_read || instruction.kind == "correct_rows");
                let reads = slots[usize::from(is_read)..].iter().unique().collect_vec();
                json!({ "kind": instruction.kind, "at": start, "reads": reads, "writes": slots[..writes] })
            }
        }
    }

    pub fn resident(&self, places: &Places) -> Option<Json> {
        let (system, workers) = (&self.machine.system, self.machine.workers);
        let strips = system.mesh.cells() / system.mesh.strip;
        let chunks = (strips.div_ceil(workers.team)..=MOST_CHUNKS)
            .find(|own| strips.is_multiple_of(*own))?;
        let operations = self.instructions.iter().map(|own| match &own.form {
            Form::Combination(terms) => terms.len() * chunks * system.mesh.strip,
            Form::Pass(number, _) => self.passes[*number].steps.len() * chunks * system.mesh.strip,
            Form::Other => 100 * own.values().count(),
        });
        let is_short = operations.sum::<usize>()
            <= MOST_OPERATIONS[usize::from(self.machine.gpu.target() == Target::Hlsl)];
        let is_local = system.mesh.axes.len() == 1
            && system.transform.is_none()
            && system.graph.matrices.is_empty();
        if !is_short || !is_local || workers.crew > 1 {
            return None;
        }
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
        Some(json!({
            "chunks": chunks,
            "slots": places.count,
            "kept": places.kept,
            "cost": self.instructions.iter().map(|own| own.cost).sum::<usize>(),
            "blocks": cuts.tuple_windows().map(block).collect_vec(),
        }))
    }
}
