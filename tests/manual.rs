//! The manual and the help, held against the source and the program.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::common::Folder;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The file at `path`, or all files under it.
pub fn files(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

pub fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

#[test]
fn each_layer_uses_only_those_listed_before_it() {
    let page = read(&root().join("docs/architecture.md"));
    let cells = page.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let listed = cells
        .flat_map(|cell| cell.split('`'))
        .filter_map(|text| text.strip_prefix("src/"))
        .collect_vec();
    let names =
        listed.iter().map(|path| path.trim_end_matches(".rs").trim_end_matches('/')).collect_vec();
    assert_eq!(
        listed.len() + ["lib.rs", "main.rs"].len(),
        root().join("src").read_dir().unwrap().count()
    );
    for (place, path) in listed.iter().enumerate() {
        for file in files(root().join("src").join(path)) {
            let code =
                read(&file).lines().filter(|line| !line.trim_start().starts_with("//")).join("\n");
            for used in code.split("crate::").skip(1) {
                let used = used.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                assert!(names[..=place].contains(&used), "{file:?} uses {used}");
            }
        }
    }
}

#[test]
fn each_link_leads_to_its_file_its_heading_and_its_function() {
    for page in files(root().join("docs"))
        .into_iter()
        .chain(["README.md", "CHANGELOG.md"].map(|name| root().join(name)))
    {
        let text = read(&page);
        for (before, after) in text.split("](").tuple_windows() {
            let (label, target) =
                (before.rsplit('[').next().unwrap(), after.split(')').next().unwrap());
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let path = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.starts_with("https:") || path.exists(), "{page:?}: {target}");
            if !heading.is_empty() {
                let is_it = |line: &str| {
                    line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-") == heading
                };
                assert!(read(&path).lines().any(is_it), "{page:?}: {target}");
            }
            if label.starts_with('`') && file.ends_with(".rs") && !label.contains(".rs") {
                let name = label.trim_matches('`').rsplit("::").next().unwrap();
                let is_defined = ["fn", "struct", "trait"]
                    .iter()
                    .any(|kind| read(&path).contains(&format!("{kind} {name}")));
                assert!(is_defined, "{page:?}: {label} is not in {file}");
            }
        }
    }
}

#[test]
fn each_command_has_an_example_that_it_accepts_and_is_completed() {
    let folder = Folder::new();
    let help = |line: &str| {
        let output = folder.command(format!("{line} --help").trim()).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let (listing, script) = (help(""), folder.run("completions fish"));
    let lines = listing
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands = lines
        .filter_map(|line| line.split_whitespace().next())
        .filter(|&name| name != "help")
        .collect_vec();
    assert!(commands.len() > 15);
    for command in commands.into_iter().chain(["surrogate train", "surrogate predict"]) {
        let own = help(command);
        let example = own
            .split_once("Example: fieldwright ")
            .expect(command)
            .1
            .split(['>', '\n'])
            .next()
            .unwrap();
        assert!(example.starts_with(command), "{example}");
        help(example.trim());
        assert!(
            script["script"].as_str().unwrap().contains(command.split(' ').next_back().unwrap())
        );
    }
}
