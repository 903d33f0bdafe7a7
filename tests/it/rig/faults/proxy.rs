//! Relays TCP to a shared service, so that the service can fail for one test alone.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

const SLOWNESS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Link {
    #[default]
    Up,
    /// Every connection is closed. The port stays bound, or another test could take it.
    Stopped,
    Slow,
    /// Connections stay open and nothing passes. What was sent arrives when the hang ends, however late.
    Hanging,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    link: Link,
    /// This counts the reads from clients. There is about one for each request.
    messages: usize,
    planned: Option<(usize, Link)>,
    open: Vec<std::sync::Weak<TcpStream>>,
}

impl Proxy {
    pub fn to(url: &str) -> Self {
        let ((scheme, address), listener) = (
            url.split_once("://").unwrap(),
            TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        let proxy = Self {
            url: format!("{scheme}://{}", listener.local_addr().unwrap()),
            shared: Arc::default(),
        };
        let (shared, address) = (proxy.shared.clone(), address.to_owned());
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|client| shared.admit(client, &address))
        });
        proxy
    }

    pub fn set(&self, link: Link) {
        self.shared.state.lock().unwrap().set(link);
        self.shared.changed.notify_all();
    }

    /// Switches to `link` after `messages` more messages have got through.
    pub fn set_after(&self, messages: usize, link: Link) {
        let mut state = self.shared.state.lock().unwrap();
        state.planned = Some((state.messages + messages, link));
    }

    /// Returns true as soon as `messages` messages have come in all, or false after a short wait.
    pub fn has_passed(&self, messages: usize) -> bool {
        let (state, moment) = (self.shared.state.lock().unwrap(), Duration::from_millis(200));
        !self
            .shared
            .changed
            .wait_timeout_while(state, moment, |state| state.messages < messages)
            .unwrap()
            .1
            .timed_out()
    }

    pub fn link(&self) -> Link {
        self.shared.state.lock().unwrap().link
    }

    pub fn messages(&self) -> usize {
        self.shared.state.lock().unwrap().messages
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Link::Stopped);
    }
}

impl State {
    fn set(&mut self, link: Link) {
        (self.link, self.planned) = (link, None);
        if link == Link::Stopped {
            self.open
                .drain(..)
                .filter_map(|one| one.upgrade())
                .for_each(|one| _ = one.shutdown(Shutdown::Both));
        }
    }
}

impl Shared {
    fn admit(self: &Arc<Self>, client: TcpStream, address: &str) {
        let mut state = self.state.lock().unwrap();
        if state.link == Link::Stopped {
            return;
        }
        let [client, server] = [client, TcpStream::connect(address).unwrap()].map(Arc::new);
        state.open.push(Arc::downgrade(&client));
        for (from, to, is_request) in [(client.clone(), server.clone(), true), (server, client, false)] {
            let shared = self.clone();
            std::thread::spawn(move || shared.relay(&from, &to, is_request));
        }
    }

    fn relay(&self, mut from: &TcpStream, mut to: &TcpStream, is_request: bool) {
        let (mut buffer, _) = ([0; 65536], to.set_nodelay(true));
        loop {
            let read = from.read(&mut buffer).unwrap_or(0);
            let link = self.await_passage(is_request && read > 0);
            if link == Link::Slow {
                std::thread::sleep(SLOWNESS);
            }
            if read == 0 || link == Link::Stopped || to.write_all(&buffer[..read]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
        }
    }

    fn await_passage(&self, is_message: bool) -> Link {
        let mut state = self.state.lock().unwrap();
        state.messages += usize::from(is_message);
        if let Some((_, link)) = state.planned.filter(|(last, _)| state.messages > *last) {
            state.set(link);
        }
        self.changed.notify_all();
        self.changed
            .wait_while(state, |state| state.link == Link::Hanging)
            .unwrap()
            .link
    }
}
