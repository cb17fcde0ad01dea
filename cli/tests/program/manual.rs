//! The manual's links lead somewhere, and its table of contents has every page.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn pages(dir: &Path) -> Vec<PathBuf> {
    let within = |path: PathBuf| match path.is_dir() {
        true => pages(&path),
        false => Vec::from_iter(path.extension().is_some_and(|it| it == "md").then_some(path)),
    };
    fs::read_dir(dir).unwrap().flat_map(|entry| within(entry.unwrap().path())).collect()
}

/// Without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The files that `page` links to. Each must exist, and have the heading that the link names.
fn follow_links(page: &Path) -> BTreeSet<PathBuf> {
    let follow = |link: &str| {
        let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if path.is_empty() { page.to_owned() } else { page.with_file_name(path) };
        let target = target.canonicalize().unwrap_or_else(|_| panic!("{page:?} links to {link}"));
        let is_named = |line: &str| {
            let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            line.starts_with('#') && title.replace([',', ':', '\'', '`'], "") == anchor
        };
        assert!(anchor.is_empty() || prose(&target).lines().any(is_named), "{page:?}: {link}");
        target
    };
    let text = prose(page);
    let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    links.filter(|link| !link.contains("://")).map(follow).collect()
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_listed() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().canonicalize().unwrap();
    let mut listed = follow_links(&root.join("docs/README.md"));
    listed.extend(
        ["README.md", "CONTRIBUTING.md"].iter().flat_map(|it| follow_links(&root.join(it))),
    );
    for page in pages(&root.join("docs")) {
        assert!(listed.contains(&page), "{page:?} is not listed");
        follow_links(&page);
    }
}
