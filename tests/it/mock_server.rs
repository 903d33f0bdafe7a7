//! A small HTTP server on loopback, with which tests mock the services that cannot run here.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use openssl::ssl::SslAcceptor;

pub struct Asked {
    pub method: String,
    /// The request's path, including its query.
    pub path: String,
    /// The headers' names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: body.into(),
        }
    }
}

pub fn serve(tls: Option<SslAcceptor>, answer: impl Fn(Asked) -> Answer + Send + Sync + 'static) -> SocketAddr {
    let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new((tls, answer)));
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let shared = shared.clone();
            std::thread::spawn(move || match &shared.0 {
                Some(tls) => exchange(tls.accept(stream).ok()?, &shared.1),
                None => exchange(stream, &shared.1),
            });
        }
    });
    address
}

fn exchange(stream: impl Read + Write, answer: &dyn Fn(Asked) -> Answer) -> Option<()> {
    let mut stream = BufReader::new(stream);
    // Anything but HTTP is dropped, or a client that tries TLS first would wait for ever for an answer to its greeting.
    stream
        .fill_buf()
        .ok()?
        .first()
        .filter(|first| first.is_ascii_uppercase())?;
    let head: Vec<String> = (&mut stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let (method, rest) = head.first()?.split_once(' ')?;
    let headers = head[1..].iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<String, String> = headers
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let body = if headers.contains_key("transfer-encoding") {
        read_chunks(&mut stream)?
    } else {
        let length = headers.get("content-length");
        read_bytes(&mut stream, length.map_or(0, |length| length.parse().unwrap()))?
    };
    let Answer { status, headers, body } = answer(Asked {
        method: method.into(),
        path: rest.split(' ').next()?.into(),
        headers,
        body,
    });
    let headers: String = headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let head = format!(
        "HTTP/1.1 {status} -\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.get_mut().write_all(&[head.as_bytes(), &body].concat()).ok()
}

fn read_bytes(stream: &mut impl Read, count: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes).ok()?;
    Some(bytes)
}

fn read_chunks(stream: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).ok()?;
        let length = usize::from_str_radix(line.trim(), 16).ok()?;
        body.extend(read_bytes(stream, length)?);
        read_bytes(stream, "\r\n".len())?;
        if length == 0 {
            return Some(body);
        }
    }
}
