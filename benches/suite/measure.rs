//! Runs programs, and reports their running time and peak memory.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub peak_mib: f64,
}

pub fn time(command: &mut Command) -> Cost {
    time_to_exit(command, 0)
}

pub fn time_to_exit(command: &mut Command, expected: i32) -> Cost {
    let (started, ended) = (Instant::now(), AtomicBool::new(false));
    let mut child = command.stdout(Stdio::null()).spawn().expect("the program starts");
    let pid = child.id();
    std::thread::scope(|scope| {
        // The kernel keeps the high-water mark, so only the last few milliseconds can be missed.
        let sampler = scope.spawn(|| {
            let mut peak = 0.0;
            while !ended.load(Ordering::Relaxed) {
                peak = proc_figure(pid, "status", "VmHWM:").map_or(peak, |kib| kib / 1024.0);
                std::thread::sleep(Duration::from_millis(5));
            }
            peak
        });
        let succeeded = child.wait().is_ok_and(|status| status.code() == Some(expected));
        let seconds = started.elapsed().as_secs_f64();
        ended.store(true, Ordering::Relaxed);
        assert!(succeeded, "{command:?} failed");
        Cost {
            seconds,
            peak_mib: sampler.join().expect("the sampler ends"),
        }
    })
}

/// Returns the number after `key` in `/proc/PID/FILE`.
pub fn proc_figure(pid: u32, file: &str, key: &str) -> Option<f64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.split_once(key)?.1.split_whitespace().next()?.parse().ok()
}

pub fn median(all: impl IntoIterator<Item = f64>) -> f64 {
    let mut all = Vec::from_iter(all);
    all.sort_by(f64::total_cmp);
    all[all.len() / 2]
}

/// Returns the median time and the highest peak memory.
pub fn summary(costs: &[Cost]) -> Cost {
    let peak_mib = costs.iter().map(|cost| cost.peak_mib).fold(0.0, f64::max);
    Cost {
        seconds: median(costs.iter().map(|cost| cost.seconds)),
        peak_mib,
    }
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:7.2} s {:4.0} MiB", self.seconds, self.peak_mib)
    }
}

pub fn output(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

pub fn setting(name: &str) -> String {
    std::env::var(name).expect("run this through benches/run")
}

pub fn write(path: &Path, text: &str) {
    let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    made.and_then(|()| std::fs::write(path, text))
        .expect("the folder is writable");
}

pub fn git(repository: &Path, arguments: &str) -> String {
    let settings = [
        "-c",
        "user.name=bench",
        "-c",
        "user.email=bench@example.invalid",
        "-c",
        "gc.auto=0",
    ];
    output(
        Command::new("git")
            .args(settings)
            .args(arguments.split(' '))
            .current_dir(repository),
    )
}

pub fn trueup(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trueup"));
    command.args(arguments.split(' ')).env_remove("TRUEUP_CONFIG");
    command
}

pub fn until(pause_ms: u64, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(1800);
    while !holds() {
        assert!(Instant::now() < deadline, "nothing came of it");
        std::thread::sleep(Duration::from_millis(pause_ms));
    }
}
