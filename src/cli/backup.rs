//! The commands `backup` and `restore`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use super::client::Client;
use super::user::current_user;
use super::{Context, Exit};
use crate::app::{self, Request};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Result};
use crate::infra::store::outbox_file;
use crate::server::api::client::needs_state_folder;
use crate::view::{BackupView, Report};

/// Writes a backup to `file`, or to standard output if that is `-`.
pub async fn back_up(context: &Context, file: &Path) -> Result<Exit> {
    if file == Path::new("-") {
        if io::stdout().is_terminal() {
            return Err(
                Diagnostic::error(Code::Usage, "a backup is not text").help("name a file, or send it to a pipe")
            );
        }
        write_backup(context, &mut io::stdout()).await?;
        return Ok(Exit::Done);
    }

    let bytes = write_backup_to_file(context, file).await?;
    let report = Report {
        backup: Some(BackupView {
            file: file.display().to_string(),
            bytes,
        }),
        ..Report::default()
    };
    context.output.print(&report, || {
        format!(
            "wrote {} ({bytes} bytes). Restoring it needs the state folder's key, so keep a copy of the key \
             somewhere else\n",
            file.display()
        )
    });
    Ok(Exit::Done)
}

/// Writes a backup to a file and returns its size. An existing file is replaced only once the whole backup is on disk.
async fn write_backup_to_file(context: &Context, file: &Path) -> Result<u64> {
    let write_error = |error: io::Error| Diagnostic::io("write", file, error);
    let folder = match file.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    };
    let mut temporary = NamedTempFile::new_in(folder).map_err(write_error)?;
    let bytes = write_backup(context, &mut temporary).await?;
    persist_durably(temporary, file, folder).map_err(write_error)?;
    Ok(bytes)
}

/// Renames a temporary file to `file`, in `folder`, so that both its contents and its name survive a power cut.
fn persist_durably(temporary: NamedTempFile, file: &Path, folder: &Path) -> io::Result<()> {
    temporary.as_file().sync_all()?;
    temporary.persist(file)?;
    File::open(folder)?.sync_all()
}

/// Has a backup made, writes it to `destination`, and returns its size in bytes.
async fn write_backup(context: &Context, destination: &mut (dyn Write + Send)) -> Result<u64> {
    let bytes = match context.api_client()? {
        Some(api) => api.download_backup(current_user(None)?, destination).await?,
        None => copy_local_backup(context, destination).await?,
    };
    destination
        .flush()
        .map_err(|error| Diagnostic::io("write", Path::new("the backup"), error))?;
    Ok(bytes)
}

/// Has a backup made in the state folder's outbox, and moves it from there to `destination`.
async fn copy_local_backup(context: &Context, destination: &mut (dyn Write + Send)) -> Result<u64> {
    let mut client = Client::new(context)?;
    let requester = current_user(None)?;
    let answer = client.request(Request::Backup { requester }).await;
    let state = client.state_path().map(Path::to_owned).unwrap_or_default();
    client.close().await;

    let file_name = answer?.backup.map(|backup| backup.file).unwrap_or_default();
    let path = outbox_file(&state, &file_name);
    let copied = File::open(&path).and_then(|mut backup| io::copy(&mut backup, destination));
    let _ = std::fs::remove_file(&path);
    copied.map_err(|error| Diagnostic::io("copy", &path, error))
}

/// Restores the backup in `file`, or on standard input if that is `-`.
pub fn restore(context: &Context, file: &Path, key_file: Option<&Path>) -> Result<Exit> {
    if context.server.url.is_some() {
        return Err(needs_state_folder());
    }
    let backup: Box<dyn Read> = if file == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file).map_err(|error| Diagnostic::io("read", file, error))?)
    };
    let setup = context.options.resolve_without_binding()?;
    let env_count = app::restore(&setup, backup, key_file, &current_user(None)?)?;
    context.output.print(&Report::default(), || {
        format!(
            "restored {} into {}. Earlier approvals and queued actions are void; deletes, repairs and new stateful \
             resources wait for approval until each environment has been found in sync\n",
            count(env_count, "environment"),
            setup.state.display()
        )
    });
    Ok(Exit::Done)
}
