//! The command that rewrites data in another format, or packs a public benchmark.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use fieldwright::data::{Benchmark, Pairs};
use serde_json::json;

use super::context::Context;
use super::layout::{Data, Reading};
use super::{Report, wrote};

#[derive(Args)]
pub struct Convert {
    /// A dataset or pairs, or all of a benchmark's files under their published names
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The file to write: .npz, .npy, .nc, .h5, .mat or .csv. A benchmark's test set goes beside it, with _test added to the name
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

impl Convert {
    pub fn run(self, context: &Context) -> Result<Report> {
        let (first, output) = (&self.files[0], &self.output);
        context.check_output(output, &self.files)?;
        if let Some(benchmark) = Benchmark::of_file(first).filter(|_| self.reading.is_plain()) {
            return self.pack(benchmark, context);
        }
        ensure!(
            self.files.len() == 1,
            "only a benchmark's files can be joined, under their published names and with no \
             options for their layout"
        );
        let text = match self.reading.either(first, context)? {
            Data::Pairs(pairs) => pairs.save(output).map(|()| wrote(output, &pairs))?,
            Data::Trajectories(data) => data.save(output).map(|()| wrote(output, &data))?,
        };
        Ok(Report::new(text, json!({ "files": [output.to_string_lossy()] })))
    }

    fn pack(&self, benchmark: Benchmark, context: &Context) -> Result<Report> {
        Pairs::check_name(&self.output)?;
        let stranger = self.files.iter().find(|file| Benchmark::of_file(file) != Some(benchmark));
        if let Some(file) = stranger {
            anyhow::bail!("{} is not a file of the {benchmark:?} benchmark", file.display());
        }
        let mut name = self.output.file_stem().unwrap_or_default().to_owned();
        name.push("_test.npz");
        let paths = [self.output.clone(), self.output.with_file_name(name)];
        // The user did not name this file, so it is not theirs to lose.
        ensure!(
            !paths[1].exists(),
            "the test set would replace {}; remove it first",
            paths[1].display()
        );
        let sets = benchmark.pack(&self.files, context.progress())?;
        let mut lines = Vec::new();
        for (path, pairs) in paths.iter().zip(&sets) {
            pairs.save(path)?;
            lines.push(wrote(path, pairs));
        }
        let (files, samples) =
            (paths.each_ref().map(|path| path.to_string_lossy()), sets.map(|set| set.samples()));
        Ok(Report::new(
            lines.join("\n"),
            json!({ "benchmark": benchmark, "files": files, "samples": samples }),
        ))
    }
}
