//! Checks every kernel variant, value and gradient, against plain f64 code on the host. The checks
//! themselves are in `kernels-tests/`.

pub(crate) mod compare;
#[path = "../../kernels-tests/mod.rs"]
mod families;

use anyhow::Result;
use serde::Serialize;

use crate::gpu::{self, Gpu, Options, Shader, Tiling};
use crate::progress::Progress;
use crate::tensor::Tensor;
use compare::{Array, Precision, compare, random_array};
pub(crate) use families::reference;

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

/// A case that compares `device` with `host` on random inputs of `shapes`, in value and gradient.
fn check_in(
    precision: Precision,
    name: &str,
    shapes: &[&[usize]],
    device: impl Fn(&[Tensor]) -> Tensor + 'static,
    host: impl Fn(&[Array]) -> Array + 'static,
) -> Case {
    let shapes: Vec<Vec<usize>> = shapes.iter().map(|shape| shape.to_vec()).collect();
    Case::new(format!("{name} {:?} {shapes:?}", precision.dtype), move |gpu| {
        let inputs: Vec<Array> =
            shapes.iter().zip(10..).map(|(shape, seed)| random_array(shape, seed)).collect();
        compare(gpu, &inputs, precision, |x| Ok(device(x)), &host)
    })
}

fn check(
    name: &str,
    shapes: &[&[usize]],
    device: impl Fn(&[Tensor]) -> Tensor + 'static,
    host: impl Fn(&[Array]) -> Array + 'static,
) -> Case {
    check_in(Precision::F32, name, shapes, device, host)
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

/// Runs the checks whose name contains `filter` on the device that `options` select: with both
/// tilings, and on the matrix units if it has any. Small ones run with bounds checks, poisoned
/// buffers and a tiny dispatch limit; large ones as real work does.
pub fn selftest(options: &Options, filter: &str, progress: &dyn Progress) -> Result<SelfTest> {
    let mut report = SelfTest::default();
    let plain = Options { precision: gpu::Precision::F32, ..options.clone() };
    let tilings =
        options.tiling.map_or(vec![Tiling::Registers, Tiling::Workgroup], |only| vec![only]);
    let mut passes =
        Vec::from_iter(tilings.into_iter().map(|tiling| {
            (format!("{tiling:?}"), Options { tiling: Some(tiling), ..plain.clone() })
        }));
    let has_units = Gpu::open(plain)?.summary().matrix_units.is_some();
    if has_units && !options.baseline && options.tiling.is_none() {
        passes.push((
            "Mixed".to_owned(),
            Options { precision: gpu::Precision::Mixed, ..options.clone() },
        ));
    }
    for (pass, (label, options)) in passes.iter().enumerate() {
        let strict = Gpu::open(Options { checked: true, max_groups: Some(3), ..options.clone() })?;
        let usual = Gpu::open(options.clone())?;
        let mut cases = cases(&usual);
        cases.retain(|case| format!("{} ({label})", case.name).contains(filter));
        for (index, case) in cases.iter().enumerate() {
            let name = format!("{} ({label})", case.name);
            match (case.run)(if case.is_large { &usual } else { &strict }) {
                Ok(()) => report.passed.push(name),
                Err(cause) => report.failed.push((name, format!("{cause:#}"))),
            }
            let done = pass as f64 + (index + 1) as f64 / cases.len() as f64;
            progress.update("checking", done / passes.len() as f64);
        }
        report.shaders.extend(strict.compiled().into_iter().chain(usual.compiled()));
    }
    Ok(report)
}

fn cases(gpu: &Gpu) -> Vec<Case> {
    let named = |(family, cases): (&'static str, Vec<Case>)| {
        cases.into_iter().map(move |case| Case { name: format!("{family}: {}", case.name), ..case })
    };
    families::all(gpu).into_iter().flat_map(named).collect()
}

/// Launches the kernels of every check on a stand-in, where the results mean nothing.
pub(crate) fn launch_all(stand_in: &Gpu) {
    cases(stand_in).iter().for_each(|case| drop((case.run)(stand_in)));
}
