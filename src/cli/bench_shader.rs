//! `bench FILE.wgsl`: the options for a user's own shader, from the command line or from its file.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use clap::{Args, Parser};
use fieldwright::Gpu;
use fieldwright::bench::{ShaderSetup, ShaderTimes, bench_shader};
use fieldwright::gpu::Standalone;
use itertools::Itertools;

use super::values::{count, positive};

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Options for FILE.wgsl, which may stand in it after `// bench:`")]
pub struct ShaderOptions {
    /// The elements of an array, such as a=4096 or a=1024x576 [default: 1048576]
    #[arg(long, value_name = "NAME=LENGTH", value_parser = named_length)]
    buffer: Vec<(String, usize)>,
    /// A member of a uniform, or an override [default: 0, or the case's m, k, n or size]
    #[arg(long, value_name = "NAME=VALUE[,VALUE]", value_parser = named_values)]
    set: Vec<(String, Vec<f64>)>,
    /// The size of the dispatch [default: an invocation for each element of the result]
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = workgroups)]
    workgroups: Option<[usize; 3]>,
    /// The floating-point operations of a dispatch, for its GFLOP/s
    #[arg(long, value_name = "N", value_parser = positive)]
    operations: Option<f64>,
    /// The entry point [default: the only one, or main]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
}

#[derive(Parser)]
#[command(name = "// bench:", no_binary_name = true, disable_help_flag = true)]
struct Comment {
    case: Option<String>,
    #[command(flatten)]
    options: ShaderOptions,
}

fn named_length(text: &str) -> Result<(String, usize)> {
    let (name, sizes) = text.split_once('=').context("expected NAME=LENGTH")?;
    let length = sizes.split('x').map(count).fold_ok(1, usize::saturating_mul)?;
    Ok((name.to_owned(), length))
}

fn named_values(text: &str) -> Result<(String, Vec<f64>)> {
    let (name, values) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.to_owned(), values.split(',').map(str::parse).try_collect()?))
}

fn workgroups(text: &str) -> Result<[usize; 3]> {
    let counts = text.split([',', 'x']).map(count).pad_using(3, |_| Ok(1));
    counts.collect::<Result<Vec<_>>>()?.try_into().ok().context("expected up to three counts")
}

/// The setup as the options that would give it.
pub fn described(ShaderSetup { lengths, values, workgroups, .. }: &ShaderSetup) -> String {
    let lengths = lengths.iter().map(|(name, length)| format!("--buffer {name}={length}"));
    let values = values.iter().map(|(name, all)| format!("--set {name}={}", all.iter().join(",")));
    let workgroups = workgroups.iter().map(|all| format!("--workgroups {}", all.iter().join(",")));
    lengths.chain(values).chain(workgroups).join(" ")
}

impl ShaderOptions {
    /// These options, and `case`, override those in the file.
    pub fn time(
        &self,
        gpu: &Gpu,
        path: &Path,
        case: Option<&String>,
        unchecked: bool,
        seconds: f64,
    ) -> Result<ShaderTimes> {
        let (bytes, name) = (std::fs::read(path)?, path.display().to_string());
        let (source, ..) = encoding_rs::UTF_8.decode(&bytes);
        let comments = source.lines().filter_map(|line| line.trim().strip_prefix("//"));
        let lines = comments.filter_map(|comment| comment.trim().strip_prefix("bench:"));
        let Comment { case: own_case, options: own } =
            Comment::try_parse_from(lines.flat_map(str::split_whitespace)).map_err(|error| {
                let message = error.to_string().replace("error: ", "");
                anyhow!(
                    "in its `// bench:` comment, {}",
                    message.lines().next().unwrap_or_default()
                )
            })?;
        let mut shader =
            Standalone::parse(&name, &source, self.entry.as_deref().or(own.entry.as_deref()))?;
        if unchecked {
            // SAFETY: the user has vouched for the shader. Its own comment cannot do that.
            shader = unsafe { shader.without_checks() };
        }
        let setup = ShaderSetup {
            case: case.cloned().or(own_case),
            lengths: [own.buffer, self.buffer.clone()].concat(),
            values: [own.set, self.set.clone()].concat(),
            workgroups: self.workgroups.or(own.workgroups),
            operations: self.operations.or(own.operations).map(|count| count as usize),
        };
        bench_shader(gpu, &name, &shader, &setup, seconds)
    }
}
