//! Lowers a law on a grid into the numbers that fill the solver's templates. Only numbers: no
//! name that a user wrote ever reaches a shader.

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Atom, Boundary, Factor, Law, Monomial, Stencil, Tableau};
use crate::gpu::{Gpu, Shader, Target, Tiling};
use crate::tensor::DType;

/// The most invocations in a workgroup on every device.
const MAX_TEAM: usize = 256;
const MAX_LARGE_TEAM_TERMS: usize = 32;
/// A line is unrolled over its strip and its terms. Beyond these it compiles too slowly to pay.
const MAX_STRIP: usize = 32;
const MAX_LINE_TERMS: usize = 12;
/// The operations of an unrolled step that FXC compiles in a few seconds.
const MAX_FXC_STEP: usize = 1000;
/// The workgroup memory that every device has, less room for the sums.
const MAILBOX_BYTES: usize = 13 << 10;
/// Mesa 22 ends an invocation's loops after 65,535 iterations in all.
const LOOP_BUDGET: usize = 60_000;

/// The solver's three kernels.
#[derive(Clone, Copy)]
pub(super) enum Kernel {
    Advance,
    Adjoint,
    Tangent,
}

pub(super) struct Lowered {
    defines: Value,
    /// For a state in memory, the slots of scratch that each kernel needs. A line needs none.
    slots: Option<[usize; 3]>,
    /// The size of a slot, relative to that of a state.
    slot_size: f64,
    /// Roughly the operations in one step of one job.
    pub step_work: usize,
    /// The most steps that one launch can take.
    pub most_steps: usize,
}

impl Lowered {
    /// A kernel with `flags` set, and how many states of scratch each of its workgroups needs.
    pub fn shader(&self, kernel: Kernel, flags: &[(&str, bool)]) -> (Shader, Option<usize>) {
        let files = match self.slots {
            None => ["line/advance.wgsl", "line/adjoint.wgsl", "line/tangent.wgsl"],
            Some(_) => ["grid/advance.wgsl", "grid/adjoint.wgsl", "grid/tangent.wgsl"],
        };
        let slots = self.slots.map(|slots| slots[kernel as usize]);
        let mut defines = self.defines.clone();
        defines["slots"] = slots.into();
        for &(name, value) in flags {
            defines[name] = value.into();
        }
        (
            Shader::new(files[kernel as usize], defines),
            slots.map(|slots| (slots as f64 * self.slot_size).ceil() as usize),
        )
    }
}

/// One axis of the grid. A line has a second one of a single point.
#[derive(Clone, Copy, serde::Serialize)]
struct Axis {
    points: usize,
    radius: usize,
    boundary: Boundary,
}

pub(super) fn lower(
    gpu: &Gpu,
    law: &Law,
    points: &[usize],
    tableau: &Tableau,
    dtype: DType,
) -> Result<Lowered> {
    let factors: IndexSet<Factor> =
        law.terms.iter().flat_map(|term| term.monomial.factors()).collect();
    ensure!(
        points.len() == 2 || factors.iter().all(|factor| factor.orders[1] == 0),
        "the equation has derivatives in y, and the data has no such axis"
    );
    let stencils = factors.iter().map(|f| Stencil::central(f.orders, law.accuracy)).collect_vec();
    let axes = [0, 1].map(|axis| Axis {
        points: points.get(axis).copied().unwrap_or(1),
        radius: stencils.iter().map(|stencil| stencil.radius(axis)).max().unwrap_or(0),
        boundary: if axis < points.len() { law.boundary.along(axis) } else { Boundary::Periodic },
    });
    for Axis { points, radius, .. } in axes {
        let width = 2 * radius + 1;
        ensure!(
            points >= width,
            "a stencil of {width} points does not fit an axis of {points}; lower the accuracy"
        );
    }

    // See `grid/cells.wgsl`. A GPU would pay for a spare half in bandwidth.
    let fills_pairs = law.fields.len().is_multiple_of(2)
        || (gpu.tiling() == Tiling::Registers && law.fields.len() > 1);
    let pack = if points.len() == 2 && !tableau.is_implicit() && fills_pairs { 2 } else { 1 };
    let words = law.fields.len().div_ceil(pack);
    let (mut defines, taps) = equation_defines(law, &factors, &stencils, pack)?;
    let (fields, stages, cells) =
        (law.fields.len(), tableau.b.len(), points.iter().product::<usize>());
    let cell_work = law.terms.iter().map(|term| 1 + term.monomial.all_atoms().len()).sum::<usize>()
        + stencils.iter().map(|stencil| 2 * stencil.differences.len()).sum::<usize>()
        + stages * fields;
    let step_work = cells * cell_work * stages;
    defines["dtype"] = json!(dtype);
    defines["tableau"] = tableau.defines();
    defines["axes"] = json!(axes);
    defines["cells"] = cells.into();
    defines["pack"] = pack.into();
    defines["words"] = words.into();

    let mailboxes = MAILBOX_BYTES / (4 * axes[0].radius.max(1) * fields * dtype.bytes());
    let team = strips(gpu, axes[0], cell_work * stages).min(mailboxes).max(1);
    let strip = cells.div_ceil(team);
    if points.len() == 1
        && !tableau.is_implicit()
        && strip <= MAX_STRIP
        && law.terms.len() <= MAX_LINE_TERMS
        && (gpu.target() != Target::Hlsl || strip * cell_work * stages <= MAX_FXC_STEP)
    {
        defines["team"] = team.into();
        defines["points"] = strip.into();
        defines["long_strips"] = (cells - team * (strip - 1)).into();
        return Ok(Lowered {
            defines,
            slots: None,
            slot_size: 0.0,
            step_work,
            most_steps: LOOP_BUDGET,
        });
    }

    // On a GPU, a few large teams keep more of their states in cache than many small ones, but
    // have fewer registers each.
    let is_light = gpu.tiling() == Tiling::Workgroup && law.terms.len() <= MAX_LARGE_TEAM_TERMS;
    let largest =
        if is_light { (cells / 4).clamp(MAX_TEAM, 1024).min(gpu.max_team()) } else { MAX_TEAM };
    let team = cells.min(largest).next_multiple_of(gpu.lanes());
    let pass = (cells * fields).div_ceil(team) + 1;
    let ghosts: usize = (axes.iter().filter(|axis| axis.boundary != Boundary::Periodic))
        .map(|axis| 2 * axis.radius + 2)
        .product();
    // The adjoint has the most passes: five for each stage, one of them over the ghosts too.
    let step_loops = pass * (stages * (5 + ghosts) + 8);
    let mut most_steps = (LOOP_BUDGET / step_loops).max(1);
    // Going through memory takes several times as long as the arithmetic.
    let mut step_work = 4 * step_work;
    if tableau.is_implicit() {
        // The linear solves get what a step's other passes leave, and take up to seven each.
        let spare = LOOP_BUDGET.saturating_sub(pass * stages * 26);
        let iterations = (spare / (7 * pass)).max(100);
        defines["krylov_iterations"] = iterations.into();
        // Each applies the equation twice.
        step_work += 2 * iterations * step_work / stages;
        most_steps = 1;
    }
    defines["team"] = team.into();
    let is_cpu = gpu.tiling() == Tiling::Registers;
    defines["run"] = if is_cpu { gpu.lanes() } else { team }.into();
    let advance = stages + if tableau.is_implicit() { 10 } else { 4 };
    let slots = [advance, 2 * stages + 2 + taps.div_ceil(words), 2 * stages + 4];
    let slot_size = (words * pack) as f64 / fields as f64;
    Ok(Lowered { defines, slots: Some(slots), slot_size, step_work, most_steps })
}

/// The terms, the factors and calls that they multiply and the taps that those read, with the taps'
/// count.
fn equation_defines(
    law: &Law,
    factors: &IndexSet<Factor>,
    stencils: &[Stencil],
    pack: usize,
) -> Result<(Value, usize)> {
    let mut atoms: IndexSet<Atom> = factors.iter().copied().map(Atom::Factor).collect();
    atoms.extend(law.terms.iter().flat_map(|term| term.monomial.all_atoms()).cloned());
    let numbers = |monomial: &Monomial| {
        monomial.atoms().iter().map(|atom| atoms.get_index_of(atom)).collect_vec()
    };
    let terms = law
        .terms
        .iter()
        .map(|term| json!({ "field": term.field, "atoms": numbers(&term.monomial) }));
    let couplings = law.terms.iter().flat_map(|term| {
        term.monomial.factors().map(|factor| (term.field, factors.get_index_of(&factor)))
    });
    let mut calls = Vec::new();
    for (number, atom) in atoms.iter().enumerate() {
        let Atom::Call(function, sum) = atom else { continue };
        ensure!(
            sum.iter().all(|(_, value)| (value.0 as f32).is_finite()),
            "a number within {}() is too large",
            function.name()
        );
        let sum = sum
            .iter()
            .map(|(part, value)| json!({ "coefficient": value.0, "atoms": numbers(part) }));
        calls.push(
            json!({ "number": number, "function": function.name(), "sum": sum.collect_vec() }),
        );
    }

    let mut taps = IndexSet::new();
    let mut lower_factor = |(factor, stencil): (&Factor, &Stencil)| {
        let mut tap = |offset: [isize; 2]| taps.insert_full((factor.field / pack, offset)).0;
        let centre = stencil.differences.is_empty().then(|| tap([0, 0]));
        let differences = (stencil.differences.iter())
            .map(|d| json!({ "weight": d.weight, "to": tap(d.to), "from": tap(d.from) }));
        json!({ "field": factor.field, "centre": centre, "differences": differences.collect_vec() })
    };
    let factors = factors.iter().zip(stencils).map(&mut lower_factor).collect_vec();
    let defines = json!({
        "fields": law.fields.len(),
        "terms": terms.collect_vec(),
        "calls": calls,
        "couplings": couplings.unique().collect_vec(),
        "factors": factors,
        "taps": taps.iter().map(|(word, offset)| json!({ "word": word, "offset": offset })).collect_vec(),
    });
    Ok((defines, taps.len()))
}

/// How many strips a line is cut into.
fn strips(gpu: &Gpu, Axis { points, radius, .. }: Axis, step_work_per_point: usize) -> usize {
    let team = match gpu.tiling() {
        // Long strips exchange less, but a step is unrolled over them and should stay small
        // enough for the processor's instruction cache.
        Tiling::Registers => {
            let most = if gpu.target() == Target::Hlsl { MAX_FXC_STEP } else { 2000 };
            let strip = (most / step_work_per_point).clamp(2, 16);
            points.div_ceil(strip).next_multiple_of(gpu.lanes())
        }
        Tiling::Workgroup => points.div_ceil(4).next_multiple_of(32),
    };
    // A strip must reach past its own halo, to mirror it at a wall.
    team.min(points / (radius + 1)).min(MAX_TEAM)
}
