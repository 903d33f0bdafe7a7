//! A mock of Keystone v3, of Rackspace's identity v2, and of the token check in front of a real Heat.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::{Value, json};

use crate::mock_server::{Answer, Asked, serve};

pub const USER: &str = "deployer";
pub const PASSWORD: &str = "identity-password";
pub const API_KEY: &str = "rackspace-api-key";
pub const PROJECT: &str = "shop";
/// The domain of both the user and the project. The domain's id is `default`.
pub const DOMAIN: &str = "Default";
pub const CREDENTIAL_ID: &str = "credential-id";
pub const CREDENTIAL_NAME: &str = "trueup";
pub const CREDENTIAL_SECRET: &str = "credential-secret";

pub struct Identity {
    /// The mock's base URL, without `/v3` or `/v2.0`.
    pub url: String,
    gate: Arc<Mutex<Gate>>,
}

#[derive(Default)]
pub struct Gate {
    /// The number of tokens that have been issued.
    pub issued: usize,
    /// If this is set, the routes that Rackspace's Heat lacks are answered with a 404.
    pub is_rackspace: bool,
    /// The next request with this method whose path contains this text reaches Heat, but is answered with a 502.
    pub lose: Option<(&'static str, &'static str)>,
    /// The number of further reads of a stack by id that get a 404, which Heat gives for a stack that lacks a part.
    pub misses: usize,
    /// The next request that matches, as for `lose`, reaches Heat, but its answer waits while `is_holding` is set.
    pub hold: Option<(&'static str, &'static str)>,
    /// The mock sets this when an answer starts to wait. A test clears it to release the answer.
    pub is_holding: bool,
    /// The requests that Heat has answered, each as `METHOD PATH`.
    pub forwarded: Vec<String>,
    expired: usize,
}

impl Identity {
    pub fn start(heat: &str) -> Self {
        let (heat, gate) = (url::Url::parse(heat).unwrap(), Arc::new(Mutex::new(Gate::default())));
        let (host, base, served) = (heat.authority().to_owned(), heat.path().to_owned(), gate.clone());
        let address = serve(None, move |asked| {
            let (own, body) = (
                format!("http://{}", asked.headers["host"]),
                serde_json::from_slice::<Value>(&asked.body),
            );
            let auth = &body.unwrap_or_default()["auth"];
            match (&*asked.method, asked.path.split('?').next().unwrap()) {
                ("POST", "/v3/auth/tokens") => served.lock().unwrap().keystone(auth, &own, &base),
                ("POST", "/v2.0/tokens") => served.lock().unwrap().rackspace(auth, &own, &base),
                (_, path) if path.starts_with(&base) => guard(&served, &asked, &host, &own),
                _ => refuse(404, "Not Found", "The resource could not be found."),
            }
        });
        Self {
            url: format!("http://{address}"),
            gate,
        }
    }

    pub fn gate(&self) -> MutexGuard<'_, Gate> {
        self.gate.lock().unwrap()
    }
}

fn reply(status: u16, body: Value) -> Answer {
    Answer {
        status,
        headers: vec![("Content-Type", "application/json".into())],
        body: body.to_string().into(),
    }
}

fn refuse(code: u16, title: &str, message: &str) -> Answer {
    reply(
        code,
        json!({"error": {"code": code, "title": title, "message": message}}),
    )
}

fn unauthorized() -> Answer {
    refuse(
        401,
        "Unauthorized",
        "The request you have made requires authentication.",
    )
}

impl Gate {
    pub fn expire_tokens(&mut self) {
        self.expired = self.issued;
    }

    fn issue(&mut self) -> (String, String) {
        self.issued += 1;
        let expiry = chrono::Utc::now() + chrono::TimeDelta::hours(1);
        (
            format!("identity-token-{}", self.issued),
            expiry.to_rfc3339_opts(chrono::SecondsFormat::Micros, true),
        )
    }

    fn keystone(&mut self, auth: &Value, own: &str, base: &str) -> Answer {
        let (identity, project, id) = (&auth["identity"], &auth["scope"]["project"], base.rsplit('/').next());
        let (user, credential) = (&identity["password"]["user"], &identity["application_credential"]);
        let is = |one: &Value, name| {
            one["name"] == name && (one["domain"]["name"] == DOMAIN || one["domain"]["id"] == "default")
        };
        let is_vague = |one: &&Value| one["name"].is_string() && one["domain"].is_null();
        let is_known = match identity["methods"][0].as_str() {
            Some("application_credential") if auth.get("scope").is_some() => {
                return refuse(401, "Unauthorized", "Application credentials cannot request a scope.");
            }
            _ if [user, project, &credential["user"]].iter().any(is_vague) => {
                return refuse(400, "Bad Request", "A name needs a domain.");
            }
            Some("application_credential") => {
                let is_named = credential["name"] == CREDENTIAL_NAME && is(&credential["user"], USER);
                (is_named || credential["id"] == CREDENTIAL_ID) && credential["secret"] == CREDENTIAL_SECRET
            }
            Some("password") => {
                let is_allowed = project.is_null() || is(project, PROJECT) || project["id"].as_str() == id;
                is(user, USER) && user["password"] == PASSWORD && is_allowed
            }
            _ => return refuse(400, "Bad Request", "No known method was given."),
        };
        if !is_known {
            return unauthorized();
        }
        // The endpoint that works is last, so that a client that takes the first endpoint fails.
        let places = [
            ("RegionTwo", "internal"),
            ("RegionTwo", "public"),
            ("RegionOne", "internal"),
            ("RegionOne", "public"),
        ];
        let endpoints = places.map(|(region, interface)| {
            let url = format!(
                "{own}{}{base}",
                if (region, interface) == places[3] {
                    ""
                } else {
                    "/elsewhere"
                }
            );
            json!({"region": region, "region_id": region, "interface": interface, "url": url})
        });
        let (token, expiry) = self.issue();
        let mut body = json!({"methods": identity["methods"], "expires_at": expiry, "user": {"name": USER}});
        // A token without a scope has no catalog.
        if project.is_object() || credential.is_object() {
            body["project"] = json!({"id": id, "name": PROJECT, "domain": {"id": "default", "name": DOMAIN}});
            body["catalog"] = json!([
                {"type": "identity", "endpoints": [{"region": "RegionOne", "interface": "public", "url": own}]},
                {"type": "orchestration", "name": "heat", "endpoints": endpoints},
            ]);
        }
        let mut answer = reply(201, json!({"token": body}));
        answer.headers.push(("X-Subject-Token", token));
        answer
    }

    fn rackspace(&mut self, auth: &Value, own: &str, base: &str) -> Answer {
        let has = |kind: &str, key: &str, secret: &str| auth[kind]["username"] == USER && auth[kind][key] == secret;
        if !has("RAX-KSKEY:apiKeyCredentials", "apiKey", API_KEY) && !has("passwordCredentials", "password", PASSWORD) {
            return reply(
                401,
                json!({"unauthorized": {"code": 401, "message": "The credentials are invalid."}}),
            );
        }
        let ((token, expiry), tenant) = (self.issue(), base.rsplit('/').next());
        let endpoints = [
            ("RegionTwo", format!("{own}/elsewhere{base}")),
            ("RegionOne", format!("{own}{base}")),
        ]
        .map(|(region, url)| json!({"region": region, "tenantId": tenant, "publicURL": url}));
        let access = json!({
            "token": {"id": token, "expires": expiry, "tenant": {"id": tenant, "name": tenant}},
            "serviceCatalog": [{"name": "cloudOrchestration", "type": "orchestration", "endpoints": endpoints}],
        });
        reply(200, json!({"access": access}))
    }
}

fn guard(shared: &Mutex<Gate>, asked: &Asked, heat: &str, own: &str) -> Answer {
    let (gate, path) = (|| shared.lock().unwrap(), asked.path.split('?').next().unwrap());
    let token = asked
        .headers
        .get("x-auth-token")
        .and_then(|token| token.strip_prefix("identity-token-")?.parse().ok());
    if !token.is_some_and(|token: usize| token > gate().expired && token <= gate().issued) {
        return unauthorized();
    }
    // This skips the version and the project. Heat redirects a path that lacks the stack's id to the full path.
    let steps: Vec<&str> = path.split('/').skip(3).collect();
    if gate().is_rackspace
        && matches!(
            steps[..],
            ["stacks", _, _, "preview" | "outputs" | "files" | "environment", ..]
        )
    {
        return Answer::new(404, "404 Not Found\n\nThe resource could not be found.\n");
    }
    if asked.method == "GET" && steps.len() == 3 && gate().misses > 0 {
        gate().misses -= 1;
        return refuse(404, "Not Found", "Not found");
    }
    let Some(answer) = forward(asked, heat, own) else {
        return Answer::new(503, "Heat did not answer");
    };
    let matches = |(method, part): &mut (&str, &str)| asked.method == *method && path.contains(*part);
    let (is_held, is_lost) = {
        let mut gate = gate();
        gate.forwarded.push(format!("{} {path}", asked.method));
        let is_held = gate.hold.take_if(matches).is_some();
        gate.is_holding |= is_held;
        (is_held, gate.lose.take_if(matches).is_some())
    };
    while is_held && gate().is_holding {
        std::thread::sleep(Duration::from_millis(10));
    }
    if is_lost {
        Answer::new(502, "<h1>502 Bad Gateway</h1>")
    } else {
        answer
    }
}

/// Forwards a request to Heat in HTTP/1.0, so that the answer is not chunked and ends with the connection.
fn forward(asked: &Asked, heat: &str, own: &str) -> Option<Answer> {
    let dropped = ["x-auth-token", "host", "connection", "accept-encoding"];
    let headers = asked
        .headers
        .iter()
        .filter(|(name, _)| !dropped.contains(&name.as_str()));
    let headers: String = headers.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!(
        "{} {} HTTP/1.0\r\nHost: {heat}\r\n{headers}\r\n",
        asked.method, asked.path
    );
    let (mut stream, mut all) = (TcpStream::connect(heat).ok()?, String::new());
    stream.write_all(&[head.as_bytes(), &asked.body].concat()).ok()?;
    stream.read_to_string(&mut all).ok()?;
    let (head, body) = all.split_once("\r\n\r\n")?;
    let headers = head
        .lines()
        .filter_map(|line| line.split_once(": "))
        .filter_map(|(name, value)| {
            let name = ["Content-Type", "Location"]
                .into_iter()
                .find(|kept| kept.eq_ignore_ascii_case(name))?;
            Some((name, value.replace(&format!("http://{heat}"), own)))
        });
    Some(Answer {
        status: head.split(' ').nth(1)?.parse().ok()?,
        headers: headers.collect(),
        body: body.into(),
    })
}
