//! Reads a program's output from a file while the program is still writing it.
//!
//! Programs write to files rather than pipes, because a program whose pipe breaks dies at once with its state unsaved.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The usual limit on each of a program's two output streams.
pub const MAX_OUTPUT_BYTES: usize = 512 << 20;

pub struct OutputReader {
    file: File,
    bytes: Vec<u8>,
    /// The number of bytes that have already been returned as lines.
    consumed: usize,
    max_bytes: usize,
}

impl OutputReader {
    pub fn new(file: File) -> Self {
        Self::with_limit(file, MAX_OUTPUT_BYTES)
    }

    pub fn with_limit(file: File, max_bytes: usize) -> Self {
        Self {
            file,
            bytes: Vec::new(),
            consumed: 0,
            max_bytes,
        }
    }

    /// Reads what has been written since the last read, up to the limit.
    pub fn catch_up(&mut self) {
        let room = self.max_bytes - self.bytes.len();
        let _ = (&mut self.file).take(room as u64).read_to_end(&mut self.bytes);
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() == self.max_bytes
    }

    /// Returns the new lines. A partial line waits until the program has ended, since half a secret cannot be masked.
    pub fn new_lines(&mut self, has_ended: bool) -> Vec<String> {
        self.catch_up();
        let mut unread = &self.bytes[self.consumed..];
        if !has_ended {
            let Some(last_break) = unread.iter().rposition(|byte| *byte == b'\n') else {
                return Vec::new();
            };
            unread = &unread[..=last_break];
        }
        self.consumed += unread.len();
        String::from_utf8_lossy(unread).lines().map(str::to_owned).collect()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}
