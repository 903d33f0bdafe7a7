//! Times one environment in a repository with a long history and many files, against `git clone --bare` and against a
//! small repository.

use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use crate::fleet::{declare, report_latency};
use crate::measure::{summary, time};
use crate::site::Site;

const ROUNDS: usize = 3;

/// Generates the history. Each commit adds two files and edits an earlier one. A fifth of the files are YAML, which
/// trueup searches for specs.
fn import(site: &Site, commits: usize) -> std::io::Result<()> {
    let mut git = Command::new("git");
    let mut git = git
        .args(["fast-import", "--quiet"])
        .current_dir(site.path("repo"))
        .stdin(Stdio::piped())
        .spawn()?;
    let (mut stream, mut rng) = (
        BufWriter::new(git.stdin.take().expect("a pipe")),
        fastrand::Rng::with_seed(1),
    );
    for commit in 0..commits {
        let when = 1_500_000_000 + commit * 60;
        write!(
            stream,
            "commit refs/heads/main\ncommitter bench <bench@example.invalid> {when} +0000\ndata 4\nwork\n"
        )?;
        for file in [2 * commit, 2 * commit + 1, rng.usize(..=2 * commit)] {
            let text: String = (0..20)
                .map(|line| format!("key_{line}: value {file} {}\n", commit * usize::from(line == 0)))
                .collect();
            let path = format!(
                "code/{}/{}/f{file}.{}",
                file / 2000,
                file / 40 % 50,
                if file % 5 == 0 { "yaml" } else { "txt" }
            );
            write!(stream, "M 644 inline {path}\ndata {}\n{text}\n", text.len())?;
        }
    }
    stream.flush()?;
    drop(stream);
    assert!(git.wait()?.success());
    Ok(())
}

fn site_with(commits: usize) -> Site {
    let site = Site::new();
    import(&site, commits).expect("the history is made");
    // Only the environment is checked out.
    site.git("sparse-checkout set environments");
    site.git("reset -q --hard");
    declare(&site, 0, "first");
    site.commit();
    site.git("repack -adfq");
    site.git("push -q origin main");
    site
}

pub fn run(commits: usize) {
    let (mut large, mut ours, mut theirs) = (site_with(commits), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let clone = large.path(&format!("clone-{round}"));
        theirs.push(time(
            Command::new("git")
                .args(["clone", "-q", "--bare", &large.url()])
                .arg(clone),
        ));
        // Each round has a new state folder, and so takes the objects over from the previous round.
        let _ = std::fs::remove_dir_all(large.path("state"));
        ours.push(time(&mut large.trueup("sync --quiet --yes")));
    }
    let (ours, theirs) = (summary(&ours), summary(&theirs));
    println!("{commits} commits and {} files, median of {ROUNDS}", commits * 2);
    println!("  first sync         {ours}");
    println!(
        "  git clone --bare   {:7.2} s   the sync takes {:.2} times as long",
        theirs.seconds,
        ours.seconds / theirs.seconds
    );
    large.serve();
    let later = report_latency(&large);
    drop(large);
    println!("the same environment in a repository of two commits");
    let mut small = site_with(1);
    small.serve();
    println!(
        "  in the large one it takes {:.2} times as long",
        later / report_latency(&small)
    );
}
