//! Lowers a law on a grid into the numbers that fill the solver's templates. Only numbers: no
//! name that a user wrote ever reaches a shader.

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Factor, Law, Stencil, Tableau};
use crate::gpu::{Gpu, Tiling};
use crate::tensor::DType;

/// The most invocations in a workgroup on every device, and the most points that each can hold.
const MAX_TEAM: usize = 256;
const MAX_STRIP: usize = 64;
/// The workgroup memory that every device has, less room for the sums.
const MAILBOX_BYTES: usize = 13 << 10;

pub(super) struct Lowered {
    pub defines: Value,
    /// Roughly the operations in one step of one job.
    pub step_work: usize,
}

pub(super) fn lower(
    gpu: &Gpu,
    law: &Law,
    points: &[usize],
    tableau: &Tableau,
    dtype: DType,
) -> Result<Lowered> {
    let factors: Vec<Factor> =
        law.terms.iter().flat_map(|term| term.monomial.factors()).copied().unique().collect();
    ensure!(points.len() == 1, "only one dimension of space can be solved");
    ensure!(
        factors.iter().all(|factor| factor.orders[1] == 0),
        "the equation has derivatives in y, and the data has no such axis"
    );
    let stencils = factors.iter().map(|f| Stencil::central(f.orders, law.accuracy)).collect_vec();
    let radius = stencils.iter().map(|stencil| stencil.radius(0)).max().unwrap_or(0);
    ensure!(
        points[0] > 2 * radius,
        "a stencil of {} points does not fit a grid of {}; lower the accuracy",
        2 * radius + 1,
        points[0]
    );

    let number = |factor: &Factor| factors.iter().position(|other| other == factor);
    let terms = law.terms.iter().map(|term| {
        json!({ "field": term.field, "factors": term.monomial.factors().iter().map(number).collect_vec() })
    });
    let couplings = (law.terms.iter())
        .flat_map(|term| term.monomial.factors().iter().map(|factor| (term.field, number(factor))));
    let point_work = law.terms.iter().map(|term| 1 + term.monomial.factors().len()).sum::<usize>()
        + stencils.iter().map(|stencil| 2 * stencil.differences.len()).sum::<usize>()
        + tableau.b.len() * law.fields.len();

    let mailboxes = MAILBOX_BYTES / (4 * radius.max(1) * law.fields.len() * dtype.bytes());
    let team =
        team_size(gpu, points[0], radius, point_work * tableau.b.len()).min(mailboxes).max(1);
    let strip = points[0].div_ceil(team);
    ensure!(
        strip <= MAX_STRIP,
        "the solver takes at most {} points for this equation; thin them with --select x=::2",
        MAX_STRIP * MAX_TEAM.min(mailboxes)
    );
    let factors = factors.iter().zip(&stencils);
    let defines = json!({
        "dtype": dtype,
        "tableau": tableau.defines(),
        "fields": law.fields.len(),
        "terms": terms.collect_vec(),
        "couplings": couplings.unique().collect_vec(),
        "factors": factors.map(|(f, s)| json!({ "field": f.field, "differences": s.differences })).collect_vec(),
        "boundary": law.boundary.along(0),
        "grid_points": points[0],
        "radius": radius,
        "team": team,
        "points": strip,
        "long_strips": points[0] - team * (strip - 1),
    });
    Ok(Lowered { defines, step_work: points[0] * point_work * tableau.b.len() })
}

/// How many strips a line of `points` is cut into.
fn team_size(gpu: &Gpu, points: usize, radius: usize, step_work_per_point: usize) -> usize {
    let team = match gpu.tiling() {
        // Long strips exchange less, but a step is unrolled over them and should stay small
        // enough for the processor's instruction cache.
        Tiling::Registers => {
            let strip = (2000 / step_work_per_point).clamp(2, 16);
            points.div_ceil(strip).next_multiple_of(gpu.lanes())
        }
        Tiling::Workgroup => points.div_ceil(4).next_multiple_of(32),
    };
    // A strip must reach past its own halo, to mirror it at a wall.
    team.min(points / (radius + 1)).min(MAX_TEAM)
}
