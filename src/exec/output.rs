//! A program writes to files rather than pipes: one whose pipe breaks dies at once, with its state unsaved.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

pub const POLL: Duration = Duration::from_millis(200);

pub const MAX_BYTES: usize = 512 << 20;

pub struct Follower {
    file: File,
    pub bytes: Vec<u8>,
    /// How many of them have been given out as lines.
    given: usize,
}

impl Follower {
    pub fn new(file: File) -> Self {
        Self { file, bytes: Vec::new(), given: 0 }
    }

    pub fn read(&mut self) {
        let _ = (&mut self.file).take((MAX_BYTES - self.bytes.len()) as u64).read_to_end(&mut self.bytes);
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() == MAX_BYTES
    }

    /// Only whole ones before the end, since half a secret could not be masked.
    pub fn new_lines(&mut self, has_ended: bool) -> Vec<String> {
        self.read();
        let fresh = &self.bytes[self.given..];
        let whole = fresh.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let fresh = if has_ended { fresh } else { &fresh[..whole] };
        self.given += fresh.len();
        String::from_utf8_lossy(fresh).lines().map(str::to_owned).collect()
    }
}
