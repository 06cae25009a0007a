//! Checks every kernel variant, value and gradient, against plain f64 code on the host.

mod compare;
mod operations;
mod optimiser;
mod reference;
mod solver;

use anyhow::Result;
use serde::Serialize;

use crate::gpu::{Gpu, Options, Shader, Tiling};
use crate::progress::Progress;

type Check = dyn Fn(&Gpu) -> Result<()>;

/// One check. It fails by returning an error that says what differed.
struct Case {
    name: String,
    /// Whether it needs more than 65,535 workgroups.
    is_large: bool,
    run: Box<Check>,
}

impl Case {
    fn new(name: impl Into<String>, run: impl Fn(&Gpu) -> Result<()> + 'static) -> Self {
        Self { name: name.into(), is_large: false, run: Box::new(run) }
    }

    fn large(self) -> Self {
        Self { name: format!("{}, large", self.name), is_large: true, ..self }
    }
}

/// What [`selftest`] returns.
#[derive(Debug, Default, Serialize)]
pub struct SelfTest {
    /// The names of the checks that passed.
    pub passed: Vec<String>,
    /// The names of those that failed, each with its cause.
    pub failed: Vec<(String, String)>,
    /// Every shader variant that ran.
    #[serde(skip)]
    pub shaders: Vec<Shader>,
}

/// Runs the checks whose name contains `filter` on the device that `options` select, with both
/// tilings. Small ones run with bounds checks, poisoned buffers and a tiny dispatch limit; large
/// ones as real work does.
pub fn selftest(options: &Options, filter: &str, progress: &dyn Progress) -> Result<SelfTest> {
    let mut report = SelfTest::default();
    let tilings =
        options.tiling.map_or(vec![Tiling::Registers, Tiling::Workgroup], |only| vec![only]);
    for (pass, &tiling) in tilings.iter().enumerate() {
        let plain = Options { tiling: Some(tiling), ..options.clone() };
        let strict = Gpu::open(Options { checked: true, max_groups: Some(3), ..plain.clone() })?;
        let plain = Gpu::open(plain)?;
        let f64 = plain.has_f64();
        let mut cases = operations::cases(f64);
        cases.extend(optimiser::cases().into_iter().chain(solver::cases(f64)));
        for (index, case) in cases.iter().enumerate() {
            let name = format!("{} ({tiling:?})", case.name);
            if name.contains(filter) {
                match (case.run)(if case.is_large { &plain } else { &strict }) {
                    Ok(()) => report.passed.push(name),
                    Err(cause) => report.failed.push((name, format!("{cause:#}"))),
                }
            }
            let done = pass as f64 + (index + 1) as f64 / cases.len() as f64;
            progress.update("checking", done / tilings.len() as f64);
        }
        report.shaders.extend(strict.compiled().into_iter().chain(plain.compiled()));
    }
    Ok(report)
}
