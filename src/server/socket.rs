//! A token and one JSON request, then lines of progress and one answer. Only the state folder's owner can connect.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::progress::{self, Line};
use crate::app::{App, Request};
use crate::base::{Diagnostic, Result};
use crate::vault::random_id;
use crate::view::Report;

const NAME: &str = "socket";

/// A confined program runs as that owner and can connect too, but it cannot read this file.
const TOKEN: &str = "socket.token";
const TOKEN_BYTES: u64 = 33;

/// A request may hold a module's state.
const MAX_REQUEST_BYTES: u64 = 1 << 30;

/// The most that every Unix allows in a socket's address.
const MAX_PATH_BYTES: usize = 100;

#[derive(Serialize, Deserialize)]
enum Message {
    Progress(Line),
    Answer(Box<Result<Report>>),
}

/// A longer path is reached through an open handle on its folder, which must outlive the call that uses it.
fn address(state: &Path) -> io::Result<(PathBuf, File)> {
    let (path, folder) = (state.join(NAME), File::open(state)?);
    let short = if path.as_os_str().len() > MAX_PATH_BYTES {
        format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into()
    } else {
        path
    };
    Ok((short, folder))
}

/// Answers until shutdown. The task ends once the requests under way have, since a plan may own a child.
pub fn serve(app: Arc<App>) -> Result<tokio::task::JoinHandle<()>> {
    let path = app.state_path().join(NAME);
    let token: Arc<str> = (random_id()? + &random_id()?).into();
    let bind = || {
        fs::write(app.state_path().join(TOKEN), &*token)?;
        let _ = fs::remove_file(&path);
        let (address, _folder) = address(app.state_path())?;
        let listener = UnixListener::bind(address)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).map(|()| listener)
    };
    let listener = bind().map_err(|error| Diagnostic::io("listen on", &path, error))?;
    Ok(tokio::spawn(async move {
        let mut requests = JoinSet::new();
        while let Some(accepted) = app.shutdown().run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => drop(requests.spawn(answer(app.clone(), stream, token.clone()))),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
            while requests.try_join_next().is_some() {}
        }
        drop(listener);
        let _ = fs::remove_file(path);
        requests.join_all().await;
    }))
}

async fn answer(app: Arc<App>, stream: UnixStream, token: Arc<str>) {
    let (reader, mut writer) = stream.into_split();
    let mut lines = BufReader::new(reader.take(TOKEN_BYTES)).lines();
    let given = app.shutdown().run_until_cancelled(lines.next_line()).await.and_then(Result::ok).flatten();
    if !given.is_some_and(|given| given.len() == token.len() && openssl::memcmp::eq(given.as_bytes(), token.as_bytes()))
    {
        return;
    }
    lines.get_mut().get_mut().set_limit(MAX_REQUEST_BYTES);
    let Some(Ok(Some(line))) = app.shutdown().run_until_cancelled(lines.next_line()).await else { return };
    let mut progress = progress::subscribe();
    let answering = async {
        let unknown = |_| {
            Diagnostic::error("version-mismatch", "the daemon does not know this request")
                .help("use the same release for both")
        };
        app.answer(serde_json::from_str(&line).map_err(unknown)?).await
    };
    tokio::pin!(answering);
    loop {
        let message = tokio::select! {
            answer = &mut answering => Message::Answer(Box::new(answer)),
            Ok(line) = progress.recv() => Message::Progress(line),
        };
        // Whoever stops it gets no answer, and tries again: another process may hold the folder by then.
        let is_cut_short = matches!(&message, Message::Answer(answer) if (**answer).as_ref().is_err_and(|error| error.code == "interrupted"));
        let mut bytes = serde_json::to_vec(&message).unwrap_or_default();
        bytes.push(b'\n');
        if !is_cut_short {
            let _ = tokio::time::timeout(std::time::Duration::from_secs(10), writer.write_all(&bytes)).await;
        }
        if matches!(message, Message::Answer(_)) {
            return;
        }
    }
}

/// `None` if nobody answers there.
pub async fn ask(state: &Path, request: &Request, on_progress: impl Fn(&Line)) -> Option<Result<Report>> {
    let (address, _folder) = address(state).ok()?;
    let mut stream = UnixStream::connect(address).await.ok()?;
    let token = fs::read_to_string(state.join(TOKEN)).ok()?;
    stream.write_all(format!("{token}\n{}\n", serde_json::to_string(request).ok()?).as_bytes()).await.ok()?;
    let mut lines = BufReader::new(stream).lines();
    loop {
        match serde_json::from_str(&lines.next_line().await.ok()??).ok()? {
            Message::Progress(line) => on_progress(&line),
            Message::Answer(answer) => return Some(*answer),
        }
    }
}
