//! Every relative link in the repository's Markdown leads to a file, and to a heading if it names one.

#![cfg(test)]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{BrokenLink, Event, Options, Parser, Tag, TagEnd};
use refit_tests::lab::checkout;

fn events(text: &str) -> impl Iterator<Item = Event<'_>> {
    // `[text][name]` with no definition becomes a link to `name`, which is then missing.
    let undefined = |link: BrokenLink<'_>| {
        let explicit = link.link_type == pulldown_cmark::LinkType::Reference;
        explicit.then(|| (link.reference.to_string().into(), "".into()))
    };
    Parser::new_with_broken_link_callback(text, Options::ENABLE_TABLES, Some(undefined))
}

/// The anchors that GitHub gives a page's headings.
fn anchors(text: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    let mut uses = BTreeMap::<String, usize>::new();
    let mut heading = String::new();
    for event in events(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                let mut slug = heading.to_lowercase().replace(' ', "-");
                slug.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
                let earlier = uses.entry(slug.clone()).or_default();
                anchors.insert(match *earlier {
                    0 => slug,
                    earlier => format!("{slug}-{earlier}"),
                });
                *earlier += 1;
            }
            _ => {}
        }
    }
    anchors
}

fn resolves(page: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match path {
        "" => page.to_owned(),
        path => page.parent().unwrap().join(path),
    };
    match anchor {
        "" => target.exists(),
        anchor => fs::read_to_string(target).is_ok_and(|text| anchors(&text).contains(anchor)),
    }
}

fn broken_links(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let links = events(&text).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.to_string())
        }
        _ => None,
    });
    let relative = links.filter(|link| !link.contains("://") && !link.starts_with("mailto:"));
    relative.filter(|link| !resolves(page, link)).collect()
}

fn pages(dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let path = entry.path();
        if entry.file_type().unwrap().is_dir() {
            if !path.ends_with("target") && !path.ends_with(".git") {
                found.extend(pages(&path));
            }
        } else if path.extension().is_some_and(|extension| extension == "md") {
            found.push(path);
        }
    }
    found
}

#[test]
fn relative_links_and_anchors_resolve() {
    let pages = pages(checkout());
    assert!(pages.contains(&checkout().join("docs/testing.md")));
    let mut broken: BTreeMap<_, _> = pages
        .iter()
        .map(|page| (page, broken_links(page)))
        .collect();
    broken.retain(|_, links| !links.is_empty());
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn the_check_finds_missing_files_and_anchors() {
    let dir = tempfile::tempdir().unwrap();
    let page = dir.path().join("a.md");
    fs::write(
        dir.path().join("b.md"),
        "# `refit wait`, again\n# Twice\n# Twice",
    )
    .unwrap();
    let text = "# Top\n\
        [good](#top) [good](b.md#refit-wait-again) [good](b.md#twice-1) [good](https://example.com)\n\
        `[code](none.md)` [plain text] [bad](c.md) [bad](b.md#top) ![bad](c.png) [bad][undefined]";
    fs::write(&page, text).unwrap();
    assert_eq!(
        broken_links(&page),
        ["c.md", "b.md#top", "c.png", "undefined"]
    );
}
