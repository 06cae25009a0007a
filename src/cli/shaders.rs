//! The `shaders` command.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use fieldwright::catalogue::{sample, variants};
use fieldwright::data::write_atomically;
use fieldwright::gpu::Target;
use serde_json::json;

use super::Report;
use super::context::{Context, create_folder};

#[derive(Args)]
pub struct Shaders {
    /// The folder to write, with a file for each variant
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The language, and with it the kinds of device
    #[arg(long, default_value = "wgsl")]
    language: Target,
    /// Write only enough variants to take each branch of each template
    #[arg(long)]
    sample: bool,
}

impl Shaders {
    pub fn run(self, context: &Context) -> Result<Report> {
        let language = self.language.to_possible_value().expect("every language has a name");
        let path = |name: &str| self.output.join(format!("{name}.{}", language.get_name()));
        create_folder(&self.output)?;
        context.check_output(&path("shaders"), [])?;
        let all = variants(self.language)?;
        let mut files = Vec::new();
        for variant in if self.sample { sample(all) } else { all } {
            let path = path(&variant.name);
            write_atomically(&path, |file| Ok(file.write_all(&variant.code)?))?;
            let (template, defines) = (variant.shader.file, variant.shader.defines);
            files.push(
                json!({ "path": path.to_string_lossy(), "template": template, "defines": defines }),
            );
        }
        let text = format!("wrote {} variants in {}", files.len(), self.output.display());
        Ok(Report::new(text, json!({ "files": files })))
    }
}
