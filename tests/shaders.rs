//! `fieldwright shaders`. `scripts/check-shaders` puts what it writes through the compilers.

use std::collections::HashSet;
use std::path::Path;

use fieldwright::catalogue::{Variant, sample, variants};
use fieldwright::gpu::{Shader, Target};
use itertools::Itertools;

use crate::common::Folder;

/// The words of a line of code that are not types, which aliases change.
fn words(line: &str) -> String {
    let code = line.split("//").next().unwrap();
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).join(" ")
}

fn lines_of(variants: &[Variant]) -> HashSet<String> {
    variants.iter().flat_map(|own| own.shader.source().lines().map(words).collect_vec()).collect()
}

#[test]
fn the_samples_reach_every_kernel_and_every_line_of_the_templates() {
    let mut sampled = Vec::new();
    for target in [Target::Hlsl, Target::Msl, Target::SpirV] {
        let all = variants(target).unwrap();
        assert!(all.iter().map(|variant| &variant.name).all_unique());
        let (count, few) = (all.len(), sample(all));
        assert!(3 * few.len() < count, "{} of {count}", few.len());
        sampled.extend(few);
    }
    for file in Shader::kernel_files() {
        assert!(sampled.iter().any(|own| own.shader.file == file.replace('\\', "/")), "{file}");
    }

    let (reached, folder) =
        (lines_of(&sampled), Path::new(env!("CARGO_MANIFEST_DIR")).join("shaders"));
    let templates =
        crate::manual::files(folder).iter().map(|path| crate::manual::read(path)).join("\n");
    let aliases: HashSet<&str> = templates
        .lines()
        .filter_map(|line| line.strip_prefix("alias ")?.split(' ').next())
        .collect();
    let is_literal = |line: &&str| {
        line.ends_with([';', '{'])
            && !["#", "{{", "{%"].iter().any(|mark| line.contains(mark))
            && !words(line).split(' ').any(|word| aliases.contains(word))
    };
    let missed =
        templates.lines().filter(is_literal).filter(|line| !reached.contains(&words(line)));
    assert_eq!(missed.collect_vec(), [""; 0]);
}

#[test]
fn the_program_writes_a_file_for_each_variant_without_a_device() {
    let folder = Folder::new();
    let mut command = folder.command("shaders -o out --language hlsl");
    let output = command.env("VK_ICD_FILENAMES", "none.json").output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let files = report["files"].as_array().unwrap();
    assert_eq!(files.len(), folder.path("out").read_dir().unwrap().count());
    assert!(files.len() > 200);
    for path in files.iter().map(|file| file["path"].as_str().unwrap()) {
        let code = String::from_utf8(folder.read(path)).unwrap();
        assert!(path.ends_with(".hlsl") && code.contains("void main("), "{path}");
    }
}
