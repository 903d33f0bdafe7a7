//! Each benchmark compares trueup with a peer (another tool) or a floor (the least work that the task needs).
//! `benches/run` starts the services and names the benchmark to run.

mod drift;
mod fleet;
mod health;
mod history;
mod manifest;
mod measure;
mod objects;
mod opentofu;
mod review;
mod site;
mod slow_disk;
mod sync;
mod validate;

fn main() {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let sizes = |usual: &[usize]| match &arguments[1..] {
        [] => usual.to_vec(),
        given => given.iter().map(|size| size.parse().expect("a number")).collect(),
    };
    match arguments.first().map_or("", String::as_str) {
        "drift" => sizes(&[1_000, 10_000]).into_iter().for_each(drift::run),
        "fleet" => fleet::run(&sizes(&[100, 1_000, 10_000])),
        "health" => sizes(&[1_000]).into_iter().for_each(health::run),
        "history" => sizes(&[50_000]).into_iter().for_each(history::run),
        "manifest" => sizes(&[20]).into_iter().for_each(manifest::run),
        "opentofu" => opentofu::run(),
        "review" => review::run(),
        "slow-disk" => sizes(&[1_000]).into_iter().for_each(slow_disk::run),
        "sync" => sync::run(),
        "validate" => validate::run(),
        "parse" => validate::parse_all(arguments[1].as_ref()),
        _ => eprintln!("run this through benches/run"),
    }
}
