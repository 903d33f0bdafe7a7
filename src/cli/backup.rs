use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use super::connect::Client;
use super::stateful::asker;
use super::{Context, Exit};
use crate::app::{self, Request};
use crate::base::text::count;
use crate::base::{Diagnostic, Result};
use crate::server::api::client::needs_the_folder;
use crate::store::outbox_file;
use crate::view::{BackupView, Report};

/// `-` is standard output. A file is replaced only by a whole backup.
pub async fn back_up(context: &Context, file: &Path) -> Result<Exit> {
    if file == Path::new("-") {
        if io::stdout().is_terminal() {
            return Err(Diagnostic::error("usage", "a backup is not text").help("name a file, or send it to a pipe"));
        }
        return fetch(context, &mut io::stdout()).await.map(|_| Exit::Done);
    }
    let failed = |error: io::Error| Diagnostic::io("write", file, error);
    let dir = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut temporary = tempfile::NamedTempFile::new_in(dir).map_err(failed)?;
    let bytes = fetch(context, &mut temporary).await?;
    temporary.as_file().sync_all().map_err(failed)?;
    temporary.persist(file).map_err(io::Error::from).and_then(|_| File::open(dir)?.sync_all()).map_err(failed)?;
    let report = Report { backup: Some(BackupView { file: file.display().to_string(), bytes }), ..Report::default() };
    context.output.print(&report, || {
        format!(
            "wrote {} ({bytes} bytes). It opens only with the state folder's key, so keep that too, apart from it\n",
            file.display()
        )
    });
    Ok(Exit::Done)
}

async fn fetch(context: &Context, into: &mut (dyn Write + Send)) -> Result<u64> {
    let bytes = match &context.remote()? {
        Some(remote) => remote.back_up(asker(None)?, into).await?,
        None => {
            let mut client = Client::new(context)?;
            let made = client.ask(Request::Backup { asker: asker(None)? }).await;
            let state = client.state().map(Path::to_owned).unwrap_or_default();
            client.close().await;
            let path = outbox_file(&state, &made?.backup.map(|one| one.file).unwrap_or_default());
            let copied = File::open(&path).and_then(|mut made| io::copy(&mut made, into));
            let _ = std::fs::remove_file(&path);
            copied.map_err(|error| Diagnostic::io("copy", &path, error))?
        }
    };
    into.flush().map(|()| bytes).map_err(|error| Diagnostic::io("write", Path::new("the backup"), error))
}

pub fn restore(context: &Context, file: &Path, key_file: Option<&Path>) -> Result<Exit> {
    if context.server.url.is_some() {
        return Err(needs_the_folder());
    }
    let backup: Box<dyn io::Read> = match file == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(file).map_err(|error| Diagnostic::io("read", file, error))?),
    };
    let setup = context.options.resolve(false)?;
    let restored = app::restore(&setup, backup, key_file, &asker(None)?)?;
    context.output.print(&Report::default(), || {
        format!(
            "restored {} into {}. Approvals and orders from before are void; deletes, repairs and new stateful \
             resources wait for approval until each environment has been found in sync\n",
            count(restored, "environment"),
            setup.state.display()
        )
    });
    Ok(Exit::Done)
}
