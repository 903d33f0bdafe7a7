//! trueup inside a Job's pod. It prints only its own failures, since nothing masks a pod's log.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::archive::{self, Listing, Room, Steps};
use super::wire::{self, Answer, Call, End, Order};
use crate::base::text::causes;
use crate::exec::brief::{Brief, Notice};
use crate::exec::output::{MAX_BYTES, POLL};
use crate::exec::program::start_supervisor;

/// How long a pod with nothing to keep goes on without the daemon.
const PATIENCE: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(1);
const STOP_SIGNALS: [SignalKind; 3] = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()];
const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";
const MEMORY_EVENTS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];

/// Its arguments are the step, the gateway's URL and the workspace.
pub fn in_pod() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned()).collect();
    let work = async {
        match &arguments[..] {
            [step, url, workspace] if step == wire::PREPARE => prepare(url, workspace.as_ref()).await,
            [step, url, workspace] if step == wire::RUN => run(Daemon::new(url)?, workspace.as_ref()).await,
            _ => Err(io::Error::other("this is only for a Job that the same release of trueup has made")),
        }
    };
    match tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| runtime.block_on(work))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Leaves all that the main container needs, whatever its image.
async fn prepare(url: &str, workspace: &Path) -> io::Result<()> {
    let own = Path::new(wire::OWN_DIR);
    fs::copy(std::env::current_exe()?, own.join("trueup"))?;
    let mut authorities = [Path::new(wire::SECRET_DIR).join(wire::AUTHORITY), SYSTEM_AUTHORITIES.into()].into_iter();
    if let Some(pem) = authorities.find_map(|file| fs::read(file).ok()) {
        fs::write(own.join(wire::AUTHORITY), pem)?;
    }
    let (daemon, mut packed) = (Daemon::new(url)?, tempfile::tempfile_in(own)?);
    loop {
        match daemon.call(&Call::Fetch { offset: packed.stream_position()? }, &[]).await? {
            (_, bytes) if bytes.is_empty() => break,
            (_, bytes) => packed.write_all(&bytes)?,
        }
    }
    packed.rewind()?;
    archive::unpack(packed, &File::open(workspace)?, Room::all())
}

async fn run(mut daemon: Daemon, workspace: &Path) -> io::Result<()> {
    // A kubelet sends the image's own STOPSIGNAL, and a first process never gets one that it has no handler for.
    let mut signals = STOP_SIGNALS.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    let stop = CancellationToken::new();
    let (root, runner) =
        (File::open(workspace)?, super::random_hex::<16>().map_err(|error| io::Error::other(error.to_string()))?);
    let before = archive::list(&root)?;
    let (Answer::Order(order), _) = daemon.call(&Call::Start { runner }, &[]).await? else {
        return Err(io::Error::other("the gateway gave no order"));
    };
    daemon.waits = order.kept.is_some();
    let outputs = [tempfile::tempfile_in(wire::OWN_DIR)?, tempfile::tempfile_in(wire::OWN_DIR)?];
    let (evicted, ended) = (CancellationToken::new(), CancellationToken::new());
    let mut reporter =
        Reporter { daemon, workspace, root, order: &order, outputs: &outputs, sent: [0; 2], stop: stop.clone() };
    let (on_signal, on_eviction) = (stop.clone(), evicted.clone());
    tokio::spawn(async move {
        futures::future::select_all(signals.iter_mut().map(|one| Box::pin(one.recv()))).await;
        on_eviction.cancel();
        on_signal.cancel();
    });
    let program = async {
        let end = supervised(&order, workspace, &outputs, &stop).await;
        ended.cancel();
        end.unwrap_or_else(|error| End { unstarted: Some(error.to_string()), ..End::default() })
    };
    // It fails only when nobody wants the result any more.
    let reports = async { reporter.follow(&ended).await.inspect_err(|_| stop.cancel()) };
    let (end, reported) = tokio::join!(program, reports);
    reported?;
    reporter.conclude(End { was_evicted: evicted.is_cancelled(), ..end }, &before).await
}

/// The supervisor keeps the deadline, gives the one SIGINT, and ends what the program leaves running.
async fn supervised(
    order: &Order,
    workspace: &Path,
    [stdout, stderr]: &[File; 2],
    stop: &CancellationToken,
) -> io::Result<End> {
    let (program, arguments) = order.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let of_image =
        std::env::vars_os().filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
    let brief = Brief {
        daemon: std::process::id(),
        program: program.into(),
        arguments: arguments.to_vec(),
        dir: order.dir.clone(),
        env: of_image.chain(order.env.clone()).collect(),
        workspace: workspace.to_owned(),
        output: PathBuf::new(),
        timeout: order.timeout,
        grace: order.grace,
        interrupts_group: order.interrupts_group,
        confinement: None,
        removal: None,
        custody: None,
    };
    let ((stdout, stdout_copied), (stderr, stderr_copied)) = (pipe_to(stdout)?, pipe_to(stderr)?);
    let (kills, (_supervisor, socket)) = (memory_kills(), start_supervisor([stdout, stderr])?);
    let (reader, mut writer) = socket.into_split();
    writer.write_all((serde_json::to_string(&brief)? + "\n").as_bytes()).await?;
    let (mut notices, mut is_asked) = (BufReader::new(reader).lines(), false);
    let ending = loop {
        tokio::select! {
            line = notices.next_line() => match line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
                Some(Notice::Started(_)) => {}
                Some(Notice::Refused(why)) => return Err(io::Error::other(format!("cannot run `{program}`: {why}"))),
                Some(Notice::Ended(ending)) => break ending,
                // The supervisor was killed. The end of the container is the one sure way to end the program too.
                None => std::process::exit(137),
            },
            () = stop.cancelled(), if !is_asked => {
                is_asked = true;
                let _ = writer.write_all(b"\n").await;
            }
        }
    };
    let _ = timeout(PATIENCE, futures::future::join(stdout_copied, stderr_copied)).await;
    let out_of_memory = ending.code != Some(0) && memory_kills() > kills;
    Ok(End { code: ending.code, timed_out: ending.timed_out, out_of_memory, ..End::default() })
}

/// A program that had the file itself would empty it with `> /dev/stderr`. The receiver tells of the pipe's end.
fn pipe_to(file: &File) -> io::Result<(OwnedFd, oneshot::Receiver<()>)> {
    let ((mut reader, writer), (sender, copied), mut file) = (io::pipe()?, oneshot::channel(), file.try_clone()?);
    std::thread::spawn(move || {
        let _ = io::copy(&mut (&mut reader).take(MAX_BYTES as u64), &mut file);
        // Not even a full disk may break the pipe.
        let _ = io::copy(&mut reader, &mut io::sink());
        sender.send(())
    });
    Ok((writer.into(), copied))
}

fn memory_kills() -> u64 {
    let events = MEMORY_EVENTS.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

struct Reporter<'a> {
    daemon: Daemon,
    workspace: &'a Path,
    root: File,
    order: &'a Order,
    outputs: &'a [File; 2],
    sent: [u64; 2],
    stop: CancellationToken,
}

impl Reporter<'_> {
    async fn follow(&mut self, ended: &CancellationToken) -> io::Result<()> {
        let (mut written, mut heard) = (self.written(), Instant::now());
        while ended.run_until_cancelled(sleep(POLL)).await.is_some() {
            let now = self.written();
            // A failure here is no reason to stop an apply, and it is met again at the end.
            if now != written && self.send_kept_files().await.unwrap_or(false) {
                written = now;
            }
            let sizes = self.sizes();
            if sizes != self.sent || heard.elapsed() >= HEARTBEAT {
                self.send_output(sizes).await?;
                heard = Instant::now();
            }
        }
        Ok(())
    }

    /// The state goes first, and alone, so that nothing else in the workspace can keep it from arriving.
    async fn conclude(&mut self, mut end: End, before: &Listing) -> io::Result<()> {
        let kept = self.order.kept.iter().flat_map(|kept| kept.files.iter().chain(&kept.folders));
        let kept: Vec<Steps> = kept.filter_map(|path| archive::steps(self.workspace, path)).collect();
        let _ = self.send_kept_files().await;
        let packed = tempfile::tempfile_in(wire::OWN_DIR)?;
        let packing = archive::pack(&self.root, before, &kept, &packed);
        let fits = packed.metadata()?.len() <= archive::MAX_BYTES;
        if let Err(error) = packing.and_then(|()| if fits { Ok(()) } else { Err(archive::too_large()) }) {
            end.unsent = Some(error.to_string());
            packed.set_len(0)?;
        }
        end.sizes = self.sizes();
        loop {
            self.send_output(end.sizes).await?;
            let has_state = end.unsent.is_none() || self.send_kept_files().await.unwrap_or(true);
            if has_state && self.send_archive(&packed, Some(end.clone())).await? {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    fn written(&self) -> Vec<Option<(u64, SystemTime)>> {
        let files = self.order.kept.iter().flat_map(|kept| &kept.files);
        files.map(|file| file.metadata().and_then(|about| Ok((about.len(), about.modified()?))).ok()).collect()
    }

    fn sizes(&self) -> [u64; 2] {
        self.outputs.each_ref().map(|file| file.metadata().map_or(0, |about| about.len()))
    }

    /// Makes at least one call.
    async fn send_output(&mut self, until: [u64; 2]) -> io::Result<()> {
        loop {
            let stream = usize::from(self.sent[0] >= until[0]);
            let offset = self.sent[stream];
            let mut bytes = archive::piece(&self.outputs[stream], offset)?;
            bytes.truncate(until[stream].saturating_sub(offset) as usize);
            if let (Answer::Heard { sizes, interrupt }, _) =
                self.daemon.call(&Call::Output { stream, offset }, &bytes).await?
            {
                self.sent = sizes;
                if interrupt {
                    self.stop.cancel();
                }
            }
            if self.sent[0] >= until[0] && self.sent[1] >= until[1] {
                return Ok(());
            }
        }
    }

    async fn send_kept_files(&self) -> io::Result<bool> {
        let Some(kept) = &self.order.kept else { return Ok(true) };
        let files: Vec<Steps> = kept.files.iter().filter_map(|path| archive::steps(self.workspace, path)).collect();
        let packed = tempfile::tempfile_in(wire::OWN_DIR)?;
        archive::pack_files(&self.root, &files, &packed)?;
        self.send_archive(&packed, None).await
    }

    /// Returns whether it was taken.
    async fn send_archive(&self, packed: &File, end: Option<End>) -> io::Result<bool> {
        let (size, mut offset) = (packed.metadata()?.len(), 0);
        loop {
            let bytes = archive::piece(packed, offset)?;
            if !matches!(self.daemon.call(&Call::Upload { offset }, &bytes).await?.0, Answer::Done) {
                return Ok(false);
            }
            offset += bytes.len() as u64;
            if offset == size {
                return Ok(matches!(self.daemon.call(&Call::Unpack { size, end }, &[]).await?.0, Answer::Done));
            }
        }
    }
}

struct Daemon {
    client: reqwest::Client,
    url: String,
    token: String,
    /// This pod holds what must not be lost. A daemon that does not know its token may just not have found it yet.
    waits: bool,
}

impl Daemon {
    fn new(url: &str) -> io::Result<Self> {
        let mut client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        if let Some(pem) =
            fs::read(Path::new(wire::OWN_DIR).join(wire::AUTHORITY)).ok().filter(|_| url.starts_with("https:"))
        {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem).map_err(io::Error::other)?);
        }
        Ok(Self {
            client: client.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).build().map_err(io::Error::other)?,
            url: format!("{}{}", url.trim_end_matches('/'), crate::gateway::PATH),
            token: fs::read_to_string(Path::new(wire::SECRET_DIR).join(wire::TOKEN))?,
            waits: false,
        })
    }

    async fn call(&self, call: &Call, bytes: &[u8]) -> io::Result<(Answer, Vec<u8>)> {
        let (body, started) = (axum::body::Bytes::from(wire::encode(call, bytes)), Instant::now());
        loop {
            let request = self.client.post(&self.url).bearer_auth(&self.token).body(body.clone());
            let (why, is_final) = match async { request.send().await?.error_for_status()?.bytes().await }.await {
                Ok(body) => match wire::decode(&body) {
                    Some((Answer::Refused(why), _)) => return Err(io::Error::other(why)),
                    Some((answer, bytes)) => return Ok((answer, bytes.to_vec())),
                    None => ("it is not trueup's gateway, or is of another release".into(), true),
                },
                Err(error) if error.status() == Some(http::StatusCode::UNAUTHORIZED) => {
                    ("it does not know this Job's token: the run is over, or that is another trueup".into(), true)
                }
                Err(error) => {
                    let why = causes(&error.without_url());
                    let is_untrusted = why.contains("certificate verify failed");
                    (why, is_untrusted)
                }
            };
            if !self.waits && (is_final || started.elapsed() > PATIENCE) {
                return Err(io::Error::other(format!("cannot use the gateway at {}: {why}", self.url)));
            }
            sleep((started.elapsed() / 10).clamp(POLL, 5 * HEARTBEAT)).await;
        }
    }
}
