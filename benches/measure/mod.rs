//! Runs a program, and says how long it took and how much memory it had at most.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub peak_mib: f64,
}

pub fn run(command: &mut Command) -> Cost {
    let (started, ended) = (Instant::now(), AtomicBool::new(false));
    let mut child = command.stdout(Stdio::null()).spawn().expect("the program starts");
    let status = format!("/proc/{}/status", child.id());
    std::thread::scope(|scope| {
        // The kernel keeps the high-water mark, so only the last few milliseconds can be missed.
        let sampler = scope.spawn(|| {
            let mut peak = 0.0;
            while !ended.load(Ordering::Relaxed) {
                let text = std::fs::read_to_string(&status).unwrap_or_default();
                let kib =
                    text.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
                peak = kib.map_or(peak, |kib| kib / 1024.0);
                std::thread::sleep(Duration::from_millis(5));
            }
            peak
        });
        let succeeded = child.wait().is_ok_and(|status| status.success());
        let seconds = started.elapsed().as_secs_f64();
        ended.store(true, Ordering::Relaxed);
        assert!(succeeded, "{command:?} failed");
        Cost { seconds, peak_mib: sampler.join().expect("the sampler ends") }
    })
}

/// The median time, and the highest memory.
pub fn summary(costs: &[Cost]) -> Cost {
    let mut seconds: Vec<f64> = costs.iter().map(|cost| cost.seconds).collect();
    seconds.sort_by(f64::total_cmp);
    Cost { seconds: seconds[seconds.len() / 2], peak_mib: costs.iter().map(|cost| cost.peak_mib).fold(0.0, f64::max) }
}
