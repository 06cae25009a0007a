//! Shader templates: the files of `shaders/` with their sizes, types and unrolling filled in.

use std::collections::HashMap;
use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use minijinja::{Environment, syntax::SyntaxConfig, value::Serde};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/shaders");

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    // Statements read like a preprocessor's: `#if`, `#for`, `#include`.
    let syntax = SyntaxConfig::builder()
        .line_statement_prefix("#")
        .keep_trailing_newline(true)
        .build()
        .expect("the delimiters are distinct");
    templates.set_syntax(syntax);
    templates.set_loader(|name| {
        Ok(FILES.get_file(name).and_then(|file| file.contents_utf8()).map(str::to_owned))
    });
    templates
});

/// Writes out the type that each `alias` stands for. naga takes it for a new type, and then writes HLSL
/// that defines a function twice and MSL that mixes up two structs.
fn without_aliases(source: &str) -> String {
    fn alias(line: &str) -> Option<(&str, &str)> {
        line.strip_prefix("alias ")?.strip_suffix(';')?.split_once(" = ")
    }
    fn expand(code: &str, aliases: &HashMap<&str, &str>, out: &mut String) {
        let is_break = |c: char| !c.is_alphanumeric() && c != '_';
        for piece in code.split_inclusive(is_break) {
            let word = piece.trim_end_matches(is_break);
            match aliases.get(word) {
                Some(meaning) => expand(meaning, aliases, out),
                None => out.push_str(word),
            }
            out.push_str(&piece[word.len()..]);
        }
    }
    let (aliases, mut out) = (source.lines().filter_map(alias).collect(), String::new());
    for line in source.lines() {
        let (code, comment) = line.split_at(line.find("//").unwrap_or(line.len()));
        match alias(line) {
            Some(_) => out.extend(["// ", line]),
            None => expand(code, &aliases, &mut out),
        }
        out.extend([comment, "\n"]);
    }
    out
}

/// One variant of a kernel: a template and the values that fill it in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shader {
    /// The template's path under `shaders/`.
    pub file: &'static str,
    /// The template's variables, as a JSON object.
    pub defines: serde_json::Value,
    /// The template itself, if it is not one of ours.
    pub(super) text: Option<&'static str>,
}

impl Shader {
    /// The variant of `file` that `defines` select.
    pub fn new(file: &'static str, defines: serde_json::Value) -> Self {
        Self { file, defines, text: None }
    }

    /// A kernel of your own, which messages and profiles call `name`. Its `text` is a template, and
    /// may include those of `shaders/`.
    pub fn custom(name: &'static str, text: &'static str, defines: serde_json::Value) -> Self {
        Self { file: name, defines, text: Some(text) }
    }

    /// The templates that have an entry point; the others are only included.
    pub fn kernel_files() -> Vec<String> {
        let folders = std::iter::once(&FILES).chain(FILES.dirs());
        folders
            .flat_map(Dir::files)
            .filter(|file| file.contents_utf8().is_some_and(|text| text.contains("@compute")))
            .map(|file| file.path().to_string_lossy().into_owned())
            .collect()
    }

    /// Its name in a profile: the file, and the case of it that `op` selects.
    pub(crate) fn label(&self) -> String {
        let file = self.file.trim_end_matches(".wgsl");
        self.defines["op"].as_str().map_or(file.to_owned(), |op| format!("{file} {op}"))
    }

    /// The finished WGSL.
    pub fn source(&self) -> String {
        let custom = |text| TEMPLATES.template_from_named_str(self.file, text);
        let rendered = self
            .text
            .map_or_else(|| TEMPLATES.get_template(self.file), custom)
            .and_then(|template| template.render(Serde(&self.defines)))
            .unwrap_or_else(|error| panic!("{self:?} does not render: {error:#}"));
        if self.text.is_some() { rendered } else { without_aliases(&rendered) }
    }

    /// Parses `source`, and validates it for a device with the given capabilities.
    pub(super) fn parse(
        &self,
        source: &str,
        capabilities: Capabilities,
    ) -> anyhow::Result<(naga::Module, ModuleInfo)> {
        let invalid = |report: String| anyhow::anyhow!("{} {}: {report}", self.file, self.defines);
        let module = naga::front::wgsl::parse_str(source)
            .map_err(|error| invalid(error.emit_to_string(source)))?;
        let info = Validator::new(ValidationFlags::all(), capabilities)
            .validate(&module)
            .map_err(|error| invalid(error.emit_to_string(source)))?;
        Ok((module, info))
    }
}
