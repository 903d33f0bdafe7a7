//! Measures the time from a push to its pull request comment with 100 and 1,000 environments, and the cost of a merge
//! while 200 pull requests are open.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::measure::{median, until};
use crate::site::{Site, WEBHOOK_SECRET};

const PUSHES: usize = 9;
const PULLS: usize = 200;
const TOUCHED: usize = 5;

/// Returns a site in which each environment has one file, and Gitea's webhook reaches the daemon.
fn site_with(environments: usize) -> Site {
    let site = Site::new();
    for number in 0..environments {
        let resource = "{name: app, provider: system, providerOptions: {system: {kind: files}}, repositoryOptions: {directoryPath: ./app}}";
        let spec = format!(
            "{{apiVersion: trueup/v1, kind: Environment, metadata: {{name: e{number}}}, spec: {{resources: [{resource}]}}}}"
        );
        site.write(&format!("repo/{number}/env.yaml"), &spec);
        set(&site, number, "first", "last");
    }
    site.commit();
    site.git("push -q origin main");
    site
}

fn serve(site: &mut Site) {
    let hook =
        json!({"url": format!("http://{}/webhook", site.address), "content_type": "json", "secret": WEBHOOK_SECRET});
    let events = ["push", "pull_request_only", "pull_request_sync"];
    site.ask(
        "hooks",
        Some(json!({"type": "gitea", "active": true, "events": events, "config": hook})),
    );
    site.serve();
}

/// Writes the first and last lines of an environment's file. They are far enough apart for Git to merge edits to both.
fn set(site: &Site, environment: usize, first: &str, last: &str) {
    site.write(
        &format!("repo/{environment}/app/f"),
        &format!("{first}\n-\n-\n{last}\n"),
    );
}

fn open(site: &Site, branch: &str) {
    site.ask("pulls", Some(json!({"title": branch, "head": branch, "base": "main"})));
}

/// Waits until no plan has begun for a while, and returns the pull request number of each plan so far.
fn plans(site: &Site) -> Vec<String> {
    let read = || {
        let log = std::fs::read_to_string(site.path("log")).unwrap_or_default();
        log.lines()
            .filter_map(|line| {
                Some(
                    line.split_once("pull request ")?
                        .1
                        .split_once(": planning")?
                        .0
                        .to_owned(),
                )
            })
            .collect::<Vec<_>>()
    };
    until(0, || (read(), sleep(Duration::from_secs(30))).0 == read());
    read()
}

/// Returns the median seconds from a push to its comment, and the median seconds of the `git push` alone.
fn push_to_comment(environments: usize) -> (f64, f64) {
    let (mut site, mut waits, mut pushes) = (site_with(environments), Vec::new(), Vec::new());
    serve(&mut site);
    site.git("checkout -qb change");
    for round in 0..=PUSHES {
        set(&site, 0, &format!("round-{round}"), "last");
        site.commit();
        sleep(Duration::from_secs(2));
        let started = Instant::now();
        site.git("push -q origin change");
        pushes.push(started.elapsed().as_secs_f64());
        if round == 0 {
            open(&site, "change");
        }
        until(40, || {
            site.ask("issues/1/comments", None).contains(&format!("+round-{round}"))
        });
        waits.push(started.elapsed().as_secs_f64());
    }
    [waits, pushes].map(|all| median(all.into_iter().skip(1))).into()
}

pub fn run() {
    let [few, many] = [100, 1000].map(push_to_comment);
    println!("push to comment, median of {PUSHES}");
    println!(
        "100 environments     {:.2} s, of which the push is {:.2} s",
        few.0, few.1
    );
    println!(
        "1,000 environments   {:.2} s, of which the push is {:.2} s",
        many.0, many.1
    );
    println!("ten times as many take {:.2} times as long", many.0 / few.0);

    let mut site = site_with(PULLS);
    for number in 0..PULLS {
        site.git(&format!("checkout -qb change-{number} main"));
        set(&site, number, "changed", "last");
        site.commit();
    }
    site.git("checkout -q main");
    site.git("push -q --all origin");
    (0..PULLS).for_each(|number| open(&site, &format!("change-{number}")));
    serve(&mut site);
    let before = plans(&site);
    (0..TOUCHED).for_each(|number| set(&site, number, "first", "merged"));
    let merge = site.commit();
    site.git("push -q origin main");
    site.await_sync(&merge);
    let after = plans(&site).split_off(before.len());
    println!(
        "{} open pull requests were planned at first",
        BTreeSet::from_iter(&before).len()
    );
    println!(
        "a merge that changes the inputs of {TOUCHED} planned {} again, in {} plans",
        BTreeSet::from_iter(&after).len(),
        after.len()
    );
}
