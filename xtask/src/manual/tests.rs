//! Holds the manual's pages to its rules: links lead somewhere, and tables stay readable.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;
use xshell::{Shell, cmd};

use super::pages::{self, Page};

const LONGEST_CELL: usize = 120;

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES)
}

/// The text, without its markup, of each element of one kind.
fn texts_of(text: &str, is_wanted: fn(TagEnd) -> bool) -> Vec<String> {
    let (mut texts, mut current) = (Vec::new(), String::new());
    for event in parse(text) {
        match event {
            Event::Start(tag) if is_wanted(tag.to_end()) => current.clear(),
            Event::Text(part) | Event::Code(part) => current += &part,
            Event::End(tag) if is_wanted(tag) => texts.push(current.clone()),
            _ => {}
        }
    }
    texts
}

/// The anchors that GitHub gives a page's headings.
fn anchors(text: &str) -> Vec<String> {
    let anchor = |heading: String| {
        let is_dropped = |letter: char| !letter.is_alphanumeric() && !"-_ ".contains(letter);
        heading.to_lowercase().replace(is_dropped, "").replace(' ', "-")
    };
    texts_of(text, |tag| matches!(tag, TagEnd::Heading(_))).into_iter().map(anchor).collect()
}

/// The targets of a page's links and pictures within the repository, as paths from its root.
fn local_links(page: &Page) -> Vec<String> {
    let folder = Path::new(&page.path).parent().unwrap();
    let targets = parse(&page.text).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let from_root = |target: &str| match target.starts_with('#') {
        true => format!("{}{target}", page.path),
        false => folder.join(target).display().to_string(),
    };
    targets.filter(|target| !target.contains("://")).map(|target| from_root(&target)).collect()
}

fn leads_somewhere(link: &str) -> bool {
    let Some((path, anchor)) = link.split_once('#') else {
        return sim::repository().join(link).exists();
    };
    std::fs::read_to_string(sim::repository().join(path))
        .is_ok_and(|text| anchors(&text).iter().any(|known| known == anchor))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() -> Result<()> {
    assert!(leads_somewhere("README.md#licence"));
    assert!(!leads_somewhere("README.md#no-such-heading") && !leads_somewhere("docs/none.md"));
    let mut broken = Vec::new();
    for page in pages::read_all()? {
        let links = local_links(&page).into_iter().filter(|link| !leads_somewhere(link));
        broken.extend(links.map(|link| format!("{}: {link}", page.path)));
    }
    assert!(broken.is_empty(), "{broken:#?}");
    Ok(())
}

/// This includes the files of earlier releases, which users still have.
#[test]
fn every_page_that_code_or_a_shipped_file_names_exists() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(sim::repository());
    let pattern = r"\bdocs/[a-z/-]+\.md(#[a-z-]+)?";
    let found = cmd!(sh, "git grep -hoE {pattern} -- :!xtask/src/manual").read()?;
    let broken = BTreeSet::from_iter(found.lines().filter(|link| !leads_somewhere(link)));
    assert!(broken.is_empty(), "{broken:#?}");
    Ok(())
}

#[test]
fn the_contents_list_every_page() -> Result<()> {
    let pages = pages::read_all()?;
    let listed = local_links(pages.iter().find(|page| page.path == "docs/README.md").unwrap());
    let paths = pages.iter().map(|page| &page.path).filter(|path| path.starts_with("docs/"));
    let unlisted = Vec::from_iter(paths.filter(|path| !listed.contains(path)));
    assert_eq!(unlisted, ["docs/README.md"]);
    Ok(())
}

#[test]
fn no_table_cell_holds_a_paragraph() -> Result<()> {
    let mut long = Vec::new();
    for page in pages::read_all()? {
        let cells = texts_of(&page.text, |tag| tag == TagEnd::TableCell).into_iter();
        let cells = cells.filter(|cell| cell.chars().count() > LONGEST_CELL);
        long.extend(cells.map(|cell| format!("{}: {cell}", page.path)));
    }
    assert!(long.is_empty(), "{long:#?}");
    Ok(())
}

#[test]
fn every_metric_that_a_page_names_is_in_the_reference() -> Result<()> {
    // A name with a colon before it is part of a recording rule's name.
    let name = Regex::new(r"[^:\w]((gpu|npu|warpwatch)_[a-z_]+_(total|bytes|seconds|ratio))\b")?;
    let reference = std::fs::read_to_string(sim::repository().join("docs/reference/metrics.md"))?;
    let mut unknown = BTreeSet::new();
    for page in pages::read_all()? {
        let names = name.captures_iter(&page.text).map(|found| found[1].to_owned());
        let names = names.filter(|name| !reference.contains(&format!("`{name}`")));
        unknown.extend(names.map(|name| format!("{}: {name}", page.path)));
    }
    assert!(unknown.is_empty(), "{unknown:#?}");
    Ok(())
}
