//! The Unix socket in the state folder, through which commands reach the process that has locked the folder.
//!
//! The client sends a line with a token, and then a line with one JSON request. The server replies with any number of
//! progress lines and then one answer. Only the state folder's owner can connect.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::{JoinHandle, JoinSet};

use super::ACCEPT_RETRY_DELAY;
use super::progress::{self, LogLine};
use crate::app::{App, Request};
use crate::base::{Code, Diagnostic, Result};
use crate::infra::vault::random_id;
use crate::view::Report;

const SOCKET_FILE: &str = "socket";

/// The file with the token. A confined child program runs as the folder's owner and so can connect to the socket, but
/// it cannot read this file.
const TOKEN_FILE: &str = "socket.token";

/// The token's 32 characters and a line break.
const TOKEN_LINE_BYTES: u64 = 33;

/// The limit is this high because a request can contain a module's state.
const MAX_REQUEST_BYTES: u64 = 1 << 30;

/// The longest socket path that every Unix accepts.
const MAX_PATH_BYTES: usize = 100;

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// One line from the server to the client.
#[derive(Serialize, Deserialize)]
enum Message {
    Progress(LogLine),
    Answer(Box<Result<Report>>),
}

/// A path to the socket that is short enough to bind or connect to. It is valid for as long as this value lives.
struct SocketAddress {
    path: PathBuf,
    /// If the real path is too long, `path` goes through this open handle on the state folder.
    _folder: File,
}

impl SocketAddress {
    fn new(state: &Path) -> io::Result<Self> {
        let folder = File::open(state)?;
        let mut path = state.join(SOCKET_FILE);
        if path.as_os_str().len() > MAX_PATH_BYTES {
            path = format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd()).into();
        }
        Ok(Self { path, _folder: folder })
    }
}

/// Starts answering requests on the socket until shutdown.
///
/// The returned task ends only when the requests under way have ended, because a plan may own a child program.
pub fn serve(app: Arc<App>) -> Result<JoinHandle<()>> {
    let socket_path = app.state_path().join(SOCKET_FILE);
    let token: Arc<str> = (random_id()? + &random_id()?).into();
    let listener = bind(app.state_path(), &token).map_err(|error| Diagnostic::io("listen on", &socket_path, error))?;
    Ok(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Some(accepted) = app.shutdown().run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    connections.spawn(serve_connection(app.clone(), stream, token.clone()));
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
            }
            // Free the tasks of the connections that have ended.
            while connections.try_join_next().is_some() {}
        }
        drop(listener);
        let _ = fs::remove_file(socket_path);
        connections.join_all().await;
    }))
}

/// Writes the token's file, and replaces any socket that an earlier process left behind.
fn bind(state: &Path, token: &str) -> io::Result<UnixListener> {
    let socket_path = state.join(SOCKET_FILE);
    fs::write(state.join(TOKEN_FILE), token)?;
    let _ = fs::remove_file(&socket_path);
    let address = SocketAddress::new(state)?;
    let listener = UnixListener::bind(&address.path)?;
    fs::set_permissions(&socket_path, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

async fn serve_connection(app: Arc<App>, stream: UnixStream, token: Arc<str>) {
    let (reader, mut writer) = stream.into_split();
    let Some(request_line) = read_request_line(&app, reader, &token).await else {
        return;
    };

    let mut log_lines = progress::subscribe();
    let pending_answer = parse_and_answer(&app, &request_line);
    tokio::pin!(pending_answer);
    let answer = loop {
        tokio::select! {
            answer = &mut pending_answer => break answer,
            Ok(line) = log_lines.recv() => send(&mut writer, &Message::Progress(line)).await,
        }
    };
    // If shutdown interrupted the request, close the connection without an answer. The client then tries again, and by
    // then it may be able to lock the folder itself, or another process may have locked it.
    if answer.as_ref().is_err_and(|error| error.code == Code::Interrupted) {
        return;
    }
    send(&mut writer, &Message::Answer(Box::new(answer))).await;
}

/// Checks the client's token, and reads its request. Returns `None` if the token is wrong, if the client hangs up, or
/// at shutdown.
async fn read_request_line(app: &App, reader: OwnedReadHalf, token: &str) -> Option<String> {
    // Until the token has been checked, read no more than the token.
    let mut lines = BufReader::new(reader.take(TOKEN_LINE_BYTES)).lines();
    let Some(Ok(Some(sent_token))) = app.shutdown().run_until_cancelled(lines.next_line()).await else {
        return None;
    };
    if sent_token.len() != token.len() || !openssl::memcmp::eq(sent_token.as_bytes(), token.as_bytes()) {
        return None;
    }
    lines.get_mut().get_mut().set_limit(MAX_REQUEST_BYTES);
    app.shutdown().run_until_cancelled(lines.next_line()).await?.ok()?
}

async fn parse_and_answer(app: &App, request_line: &str) -> Result<Report> {
    let Ok(request) = serde_json::from_str(request_line) else {
        return Err(
            Diagnostic::error(Code::VersionMismatch, "the daemon does not know this request")
                .help("use the same release for both"),
        );
    };
    app.answer(request).await
}

/// Sends one message. Errors are ignored, because a request carries on even if its client has gone.
async fn send(writer: &mut OwnedWriteHalf, message: &Message) {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    let _ = tokio::time::timeout(WRITE_TIMEOUT, writer.write_all(&line)).await;
}

/// Sends a request to the socket in the state folder, and waits for the answer. Returns `None` if nothing listens
/// there, or if the connection ends before the answer.
pub async fn request(state: &Path, request: &Request, on_progress: impl Fn(&LogLine)) -> Option<Result<Report>> {
    let address = SocketAddress::new(state).ok()?;
    let mut stream = UnixStream::connect(&address.path).await.ok()?;
    let token = fs::read_to_string(state.join(TOKEN_FILE)).ok()?;
    let request_json = serde_json::to_string(request).ok()?;
    stream
        .write_all(format!("{token}\n{request_json}\n").as_bytes())
        .await
        .ok()?;

    let mut lines = BufReader::new(stream).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        match serde_json::from_str(&line).ok()? {
            Message::Progress(log_line) => on_progress(&log_line),
            Message::Answer(answer) => return Some(*answer),
        }
    }
    None
}
