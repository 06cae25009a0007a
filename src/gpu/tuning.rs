//! Measures which variant of a kernel is fastest for a shape, and remembers it between runs.
//!
//! The variants on offer give the same bits, so a choice changes only the speed. Each device and
//! driver has one file of choices, with a line for each: the shape, a tab, and the variant.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

use etcetera::BaseStrategy;
use itertools::Itertools;

use super::{AdapterSummary, Gpu};

/// The variants are timed in turn for this many rounds, or until this time is up.
const ROUNDS: usize = 5;
const SECONDS: f64 = 0.5;

#[derive(Default)]
pub(super) struct Tuning {
    /// None if nothing is measured.
    file: Option<PathBuf>,
    choices: HashMap<String, String>,
    verdicts: HashMap<String, bool>,
    forced: Option<String>,
}

impl Tuning {
    pub fn open(adapter: &AdapterSummary) -> Self {
        let usual = || Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("fieldwright"));
        let folder = std::env::var_os("FIELDWRIGHT_CACHE").map(PathBuf::from).or_else(usual);
        let device = crc32fast::hash(adapter.to_string().as_bytes());
        let name = format!("variants-{}-{device:08x}.tsv", env!("CARGO_PKG_VERSION"));
        let file = folder.filter(|folder| folder.as_os_str() != "off").map(|path| path.join(name));
        let text = file.as_ref().and_then(|file| std::fs::read_to_string(file).ok());
        let lines = text.iter().flat_map(|text| text.lines());
        let pairs = lines.filter_map(|line| line.split_once('\t'));
        let choices = pairs.map(|(shape, name)| (shape.to_owned(), name.to_owned())).collect();
        Self { file, choices, ..Default::default() }
    }

    /// A choice that cannot be saved is only measured again by the next run.
    fn keep(&mut self, shape: String, variant: &str) -> Option<()> {
        let line = format!("{shape}\t{variant}\n");
        self.choices.insert(shape, variant.to_owned());
        let path = self.file.as_ref()?;
        std::fs::create_dir_all(path.parent()?).ok()?;
        let mut file = std::fs::File::options().create(true).append(true).open(path).ok()?;
        file.write_all(line.as_bytes()).ok()
    }
}

impl Gpu {
    /// Which of the variants called `names` does `work` operations on `shape` fastest. `run`
    /// launches one. Little work is not worth measuring, and gets none.
    pub(crate) fn fastest(
        &self,
        shape: impl FnOnce() -> String,
        work: usize,
        names: &[&str],
        run: impl Fn(usize),
    ) -> Option<usize> {
        let find = |wanted: &String| names.iter().position(|name| name == wanted);
        let tuning = self.0.tuning.borrow();
        let least = if self.summary().is_cpu { 1 << 30 } else { 1 << 28 };
        if tuning.file.is_none() || self.0.options.checked || work < least || names.len() < 2 {
            return None;
        }
        let shape = shape();
        if let Some(known) = tuning.choices.get(&shape).and_then(find) {
            return Some(known);
        }
        drop(tuning);

        self.forbid_replay();
        let time = |variant| {
            self.device_seconds(|| {
                run(variant);
                Ok(())
            })
            .ok()
        };
        let round = || (0..names.len()).map(time).collect::<Option<Vec<f64>>>();
        // The first round compiles. A GPU's clock drops meanwhile, and may rise in any later round, so
        // times are compared only within one.
        round()?;
        let (mut ratios, mut spent) = (vec![Vec::new(); names.len()], 0.0);
        while ratios[0].len() < ROUNDS && spent < SECONDS {
            let times = round()?;
            let total: f64 = times.iter().sum();
            ratios.iter_mut().zip(times).for_each(|(own, time)| own.push(time / total));
            spent += total;
        }
        ratios.iter_mut().for_each(|own| own.sort_by(f64::total_cmp));
        let best = ratios.iter().map(|own| own[own.len() / 2]).position_min_by(f64::total_cmp)?;
        self.0.tuning.borrow_mut().keep(shape, names[best]);
        Some(best)
    }

    /// Runs `work` with the variant called `name` wherever it is on offer.
    pub fn with_variant<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let before = self.0.tuning.borrow_mut().forced.replace(name.to_owned());
        let result = work();
        self.0.tuning.borrow_mut().forced = before;
        result
    }

    pub(crate) fn is_forced(&self, name: &str) -> bool {
        self.0.tuning.borrow().forced.as_deref() == Some(name)
    }

    /// The outcome of `check`, which runs only the first time that `name` is asked about. A
    /// kernel that the driver refuses fails the check, and leaves the device usable.
    pub(crate) fn passes(&self, name: String, check: impl FnOnce() -> bool) -> bool {
        if let Some(&verdict) = self.0.tuning.borrow().verdicts.get(&name) {
            return verdict;
        }
        self.flush();
        let scopes = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal]
            .map(|filter| self.0.raw.push_error_scope(filter));
        let mut verdict = check();
        self.flush();
        for scope in scopes.into_iter().rev() {
            verdict &= pollster::block_on(scope.pop()).is_none();
        }
        if self.health().is_ok() {
            self.0.tuning.borrow_mut().verdicts.insert(name, verdict);
        }
        verdict
    }
}
