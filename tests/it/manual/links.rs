//! Tests that the manual's links resolve, that every page can be reached, and that the pages named in the code exist.

use std::collections::BTreeSet;

use super::*;

/// Returns a page's anchors as forges make them. A repeated heading gets a number.
fn anchors(page: &Page) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for heading in &page.headings {
        let plain = heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
        let numbered = (1..).map(|number| format!("{plain}-{number}"));
        std::iter::once(plain.clone())
            .chain(numbered)
            .find(|anchor| all.insert(anchor.clone()));
    }
    all
}

/// Returns the file that a link leads to, relative to the checkout's root.
fn follow(from: &str, link: &str) -> Result<String, String> {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let file = if path.is_empty() {
        in_checkout(from)
    } else {
        in_checkout(from).with_file_name(path)
    };
    let file = file.canonicalize().map_err(|_| format!("{from}: there is no {link}"))?;
    let file = file
        .strip_prefix(in_checkout("").canonicalize().unwrap())
        .map_err(|_| format!("{from}: {link} is outside"))?;
    let file = file.display().to_string();
    if anchor.is_empty() || anchors(&Page::read(&file)).contains(anchor) {
        Ok(file)
    } else {
        Err(format!("{from}: {link} names no heading"))
    }
}

fn followed(page: &Page) -> Vec<Result<String, String>> {
    // Links within a page are checked here, because `follow` would reread the long reference page for each one.
    let own = anchors(page);
    let leads_away = |link: &&String| !link.strip_prefix('#').is_some_and(|anchor| own.contains(anchor));
    let local = page
        .links
        .iter()
        .filter(|link| !link.starts_with("https://"))
        .filter(leads_away);
    local.map(|link| follow(&page.path, link)).collect()
}

#[test]
fn every_link_and_anchor_resolves_and_every_page_is_reached_from_the_readme() {
    let broken = Page::parse(
        "docs/limits.md",
        "# A `b`\n[1](#a-b) [2](#c) [3](specs.md#none) <img src=\"no.png\"> [4](specs.md)",
    );
    assert_eq!(
        followed(&broken).iter().map(Result::is_ok).collect::<Vec<_>>(),
        [false, false, false, true]
    );

    let all: Vec<_> = pages().into_iter().map(|page| (followed(&page), page.path)).collect();
    assert_none(
        all.iter()
            .flat_map(|(links, _)| links)
            .filter_map(|link| link.clone().err()),
    );
    let (mut reached, mut ahead) = (BTreeSet::new(), vec!["README.md"]);
    while let Some(next) = ahead.pop() {
        let links = all
            .iter()
            .filter(|(_, path)| path == next)
            .flat_map(|(links, _)| links)
            .flatten();
        ahead.extend(links.filter(|path| reached.insert(*path)).map(String::as_str));
    }
    let lost = all
        .iter()
        .map(|(_, path)| path)
        .filter(|path| path.starts_with("docs/") && !reached.contains(path));
    assert_none(lost.map(|path| format!("nothing leads to {path}")));
}

#[test]
fn every_page_that_the_code_names_exists() {
    let named = regex::Regex::new(r"\bdocs/[a-z-]+\.md").unwrap();
    let files = ["src", "deploy"]
        .into_iter()
        .flat_map(|dir| files_below(&in_checkout(dir)));
    let texts: Vec<String> = files
        .map(|(_, bytes)| String::from_utf8_lossy(&bytes).into_owned())
        .collect();
    let pages: BTreeSet<&str> = texts
        .iter()
        .flat_map(|text| named.find_iter(text))
        .map(|found| found.as_str())
        .collect();
    assert!(pages.contains("docs/configuration.md"));
    assert_none(
        pages
            .into_iter()
            .filter(|page| !in_checkout(page).exists())
            .map(|page| format!("there is no {page}")),
    );
}
