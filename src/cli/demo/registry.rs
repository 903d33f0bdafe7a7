//! A stand-in for an image registry. It has no images, and only lists the tags of `shop`.

use std::sync::Mutex;

use serde_json::json;

use crate::base::{Json, locked};

pub const TAGS_PATH: &str = "/v2/shop/tags/list";

#[derive(Default)]
pub struct Registry {
    tags: Mutex<Vec<String>>,
}

impl Registry {
    pub fn push(&self, tag: &str) {
        locked(&self.tags).push(tag.to_owned());
    }

    pub fn tag_list(&self) -> Json {
        json!({"name": "shop", "tags": *locked(&self.tags)})
    }
}
