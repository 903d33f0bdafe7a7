//! One request's path, query and body, read strictly: nothing that is sent is ignored.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::body::Bytes;
use serde::de::DeserializeOwned;

use super::table::Route;
use crate::base::Result;
use crate::base::text::clip;
use crate::server::reply::bad_request;

/// In the place of a project: whichever has an environment of that name.
pub const ANY_PROJECT: &str = "-";

pub struct Call {
    named: BTreeMap<&'static str, String>,
    query: Vec<(String, String)>,
    body: Bytes,
    pub by: String,
}

impl Call {
    pub fn new(
        route: &Route,
        named: BTreeMap<&'static str, String>,
        query: Option<&str>,
        body: Bytes,
        by: &str,
    ) -> Result<Self> {
        let query: Vec<_> = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect();
        if let Some((name, _)) = query.iter().find(|(name, _)| route.query.iter().all(|known| known.name != name)) {
            return Err(bad_request(format!("this route takes no `{}`", clip(name, 40))));
        }
        Ok(Self { named, query, body, by: by.to_owned() })
    }

    pub fn part(&self, name: &str) -> String {
        self.named.get(name).cloned().unwrap_or_default()
    }

    pub fn env(&self) -> String {
        match self.part("project") {
            project if project == ANY_PROJECT => self.part("name"),
            project => format!("{project}/{}", self.part("name")),
        }
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.query.iter().filter(|(own, _)| own == name).map(|(_, value)| value.clone()).collect()
    }

    /// From the query, or else the path.
    pub fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let mut given = self.all(name).into_iter().chain(self.named.get(name).cloned());
        let (first, second) = (given.next(), given.next());
        let read = first.map(|text| text.parse().ok().filter(|_| second.is_none()).ok_or(()));
        read.transpose().map_err(|()| bad_request(format!("`{name}` is given twice, or is not of its type")))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.get(name).map(Option::unwrap_or_default)
    }

    /// An error quotes no value, since one may be a secret.
    pub fn body<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(if self.body.is_empty() { b"{}" } else { &self.body }).map_err(|error| {
            let said = error.to_string();
            let names_a_key = said.starts_with("unknown field") || said.starts_with("missing field");
            let place = format!("line {}, column {}", error.line(), error.column());
            bad_request(if names_a_key { clip(&said, 200) } else { format!("the body is not as expected at {place}") })
        })
    }

    pub fn text(&self) -> Result<String> {
        String::from_utf8(self.body.to_vec()).map_err(|_| bad_request("the body is not UTF-8"))
    }
}
