//! Imports between the journal's top-level modules run one way, as `docs/internals/architecture.md` says.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// What any layer but `format` may import.
const COMMON: [&str; 6] = ["limits", "histogram", "ticket", "status", "budget", "options"];

/// Each layer, and the others that it may import.
const LAYERS: [(&str, &[&str]); 12] = [
    ("format", &[]),
    ("log", &["format"]),
    ("segment", &["format"]),
    ("recovery", &["format", "log", "segment"]),
    ("commit", &["format", "segment"]),
    ("read", &["format", "log", "segment", "recovery"]),
    ("check", &["format", "log", "segment", "recovery", "read"]),
    ("journal", &["format", "log", "segment", "recovery", "commit", "read"]),
    ("repair", &["format", "log", "segment", "recovery", "check", "journal"]),
    ("heal", &["format", "log", "segment", "recovery", "commit", "read", "check", "journal"]),
    (
        "set",
        &[
            "format", "log", "segment", "recovery", "commit", "read", "check", "journal", "repair",
            "heal",
        ],
    ),
    (
        "internal",
        &[
            "format", "log", "recovery", "read", "check", "journal", "repair", "heal", "set",
            "fuzzing",
        ],
    ),
];

/// What `code` names from the crate's root. A name that the root only re-exports counts too, so it
/// is no way around a layer.
fn imports(code: &str) -> impl Iterator<Item = String> {
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    lines.flat_map(|line| {
        let paths = ["crate::", "super::super::"].map(|root| line.split(root).skip(1));
        let first = |path: &str| path.split([':', ';', ')']).next().unwrap_or_default().to_owned();
        paths.into_iter().flatten().map(first)
    })
}

fn imports_beneath(path: &Path) -> BTreeSet<String> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| imports_beneath(&entry.unwrap().path())).collect(),
        Err(_) => imports(&fs::read_to_string(path).unwrap()).collect(),
    }
}

#[test]
fn each_module_imports_only_what_lies_beneath_it() {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let layer = LAYERS.iter().find(|(layer, _)| *layer == name).map(|(_, allowed)| *allowed);
        let allowed = match (name, layer, COMMON.iter().position(|common| *common == name)) {
            ("lib" | "golden", ..) => continue,
            ("format" | "fuzzing", ..) => vec!["format"],
            (_, Some(allowed), _) => [&[name], allowed, &COMMON].concat(),
            (_, None, Some(at)) => COMMON[..at].to_vec(),
            (_, None, None) => panic!("{name} has no place among the layers"),
        };
        let mut strays = imports_beneath(&path);
        strays.retain(|import| !allowed.contains(&import.as_str()));
        assert!(strays.is_empty(), "{name} imports {strays:?}");
    }
}

#[test]
fn the_layers_have_no_circle() {
    for (at, (name, allowed)) in LAYERS.iter().enumerate() {
        let later = LAYERS[at..].iter().find(|(later, _)| allowed.contains(later));
        assert_eq!(later, None, "{name} may import a layer above it");
    }
}

#[test]
fn every_way_to_name_another_module_is_seen() {
    let code =
        "use crate::log::Log;\n/// [`crate::Batch`]\nuse crate::{Batch};\nsuper::super::read::f();";
    assert!(imports(code).eq(["log", "{Batch}", "read"]));
}
