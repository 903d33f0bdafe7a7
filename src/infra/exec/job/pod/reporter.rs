//! Sends a program's output, its state and its result from the pod to the daemon.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::gateway_client::GatewayClient;
use crate::infra::exec::job::archive::{self, Listing};
use crate::infra::exec::job::wire::{
    self, Assignment, DaemonReply, Kept, PodRequest, PodResult, STDERR, STDOUT, StreamSizes,
};
use crate::infra::exec::output::POLL_INTERVAL;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Reporter<'a> {
    gateway: GatewayClient,
    workspace: &'a Path,
    /// The open folder of the workspace.
    root: File,
    kept: Option<&'a Kept>,
    outputs: &'a [File; 2],
    /// The number of bytes of each stream that the daemon has confirmed.
    received: StreamSizes,
    /// This token is cancelled when the daemon asks for an interrupt.
    stop: CancellationToken,
}

/// A file's version changes when the file is written.
#[derive(PartialEq)]
struct FileVersion {
    size: u64,
    modified: SystemTime,
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            size: metadata.len(),
            modified: metadata.modified().ok()?,
        })
    }
}

impl<'a> Reporter<'a> {
    pub fn new(
        gateway: GatewayClient,
        workspace: &'a Path,
        root: File,
        assignment: &'a Assignment,
        outputs: &'a [File; 2],
        stop: CancellationToken,
    ) -> Self {
        Self {
            gateway,
            workspace,
            root,
            kept: assignment.kept.as_ref(),
            outputs,
            received: [0; 2],
            stop,
        }
    }

    /// Sends new output, changed state files and heartbeats, until `ended` is cancelled.
    pub async fn report_progress(&mut self, ended: &CancellationToken) -> io::Result<()> {
        let mut sent_versions = self.kept_file_versions();
        let mut last_heartbeat = Instant::now();
        while ended.run_until_cancelled(sleep(POLL_INTERVAL)).await.is_some() {
            let versions = self.kept_file_versions();
            // A failure to send the state is no reason to stop an apply. The state is sent again when the program ends.
            if versions != sent_versions && self.send_kept_files().await.unwrap_or(false) {
                sent_versions = versions;
            }
            let sizes = self.output_sizes();
            if sizes != self.received || last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
                self.send_output(sizes).await?;
                last_heartbeat = Instant::now();
            }
        }
        Ok(())
    }

    /// Sends the rest of the output, the changes since `initial_listing` and the result, until the daemon has them all.
    pub async fn report_result(&mut self, mut result: PodResult, initial_listing: &Listing) -> io::Result<()> {
        // The state goes first and alone, so that nothing else in the workspace can keep it from arriving.
        let _ = self.send_kept_files().await;
        let changes = tempfile::tempfile_in(wire::SHARED_DIR)?;
        if let Err(error) = self.pack_changes(initial_listing, &changes) {
            result.pack_error = Some(error.to_string());
            changes.set_len(0)?;
        }
        result.output_sizes = self.output_sizes();
        loop {
            self.send_output(result.output_sizes).await?;
            // An empty archive lacks the state, so the state is sent again in case the daemon has restarted.
            let is_state_covered = result.pack_error.is_none() || self.send_kept_files().await.unwrap_or(true);
            if is_state_covered && self.send_archive(&changes, Some(result.clone())).await? {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn pack_changes(&self, initial_listing: &Listing, file: &File) -> io::Result<()> {
        let mut always = Vec::new();
        if let Some(kept) = self.kept {
            always.extend(archive::entry_paths(self.workspace, &kept.files));
            always.extend(archive::entry_paths(self.workspace, &kept.folders));
        }
        archive::pack_changes(&self.root, initial_listing, &always, file)?;
        if file.metadata()?.len() > archive::MAX_ARCHIVE_BYTES {
            return Err(archive::too_large());
        }
        Ok(())
    }

    fn kept_file_versions(&self) -> Vec<Option<FileVersion>> {
        match self.kept {
            Some(kept) => kept.files.iter().map(|path| FileVersion::of(path)).collect(),
            None => Vec::new(),
        }
    }

    fn output_sizes(&self) -> StreamSizes {
        self.outputs
            .each_ref()
            .map(|file| file.metadata().map_or(0, |metadata| metadata.len()))
    }

    /// Sends each stream up to its size in `target`. It makes at least one request, which serves as the heartbeat.
    async fn send_output(&mut self, target: StreamSizes) -> io::Result<()> {
        loop {
            let stream = if self.received[STDOUT] < target[STDOUT] {
                STDOUT
            } else {
                STDERR
            };
            let offset = self.received[stream];
            let mut chunk = archive::read_chunk(&self.outputs[stream], offset)?;
            chunk.truncate(target[stream].saturating_sub(offset) as usize);
            let reply = self
                .gateway
                .call(&PodRequest::Output { stream, offset }, &chunk)
                .await?;
            if let DaemonReply::Received { sizes, interrupt } = reply.message {
                self.received = sizes;
                if interrupt {
                    self.stop.cancel();
                }
            }
            if self.received[STDOUT] >= target[STDOUT] && self.received[STDERR] >= target[STDERR] {
                return Ok(());
            }
        }
    }

    /// Sends the files that must not be lost, and returns whether the daemon accepted them.
    async fn send_kept_files(&self) -> io::Result<bool> {
        let Some(kept) = self.kept else { return Ok(true) };
        let paths = archive::entry_paths(self.workspace, &kept.files);
        let file = tempfile::tempfile_in(wire::SHARED_DIR)?;
        archive::pack_files(&self.root, &paths, &file)?;
        self.send_archive(&file, None).await
    }

    /// Uploads an archive, and returns whether the daemon accepted it.
    async fn send_archive(&self, file: &File, result: Option<PodResult>) -> io::Result<bool> {
        let size = file.metadata()?.len();
        let mut offset = 0;
        // Even an empty archive needs one upload, which makes the daemon discard the previous archive.
        loop {
            let chunk = archive::read_chunk(file, offset)?;
            if !self
                .gateway
                .call(&PodRequest::Upload { offset }, &chunk)
                .await?
                .is_done()
            {
                return Ok(false);
            }
            offset += chunk.len() as u64;
            if offset == size {
                break;
            }
        }
        let reply = self.gateway.call(&PodRequest::Unpack { size, result }, &[]).await?;
        Ok(reply.is_done())
    }
}
