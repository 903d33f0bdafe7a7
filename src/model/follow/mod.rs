//! Finds the values of a spec that have `follow`, and reads what their settings mean.

mod policy;
mod range;

pub use policy::Policy;

use super::spec::{Body, ContextRef, Follow, ProviderKind, ProviderOptions, Spec, Variable};
use crate::base::yaml::Step;

/// A value that is kept at the newest version of an image or a chart.
pub struct Follower<'a> {
    /// The variable's name, or the chart's.
    pub name: &'a str,
    /// The path of the value, starting below `spec`.
    pub path: Vec<Step<'a>>,
    /// The JSON pointer of the `follow` key.
    pub pointer: String,
    pub follow: &'a Follow,
    pub value: &'a str,
    pub subject: Subject<'a>,
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Image {
        is_sensitive: bool,
    },
    /// `repository` is an address, or the name of a Repository.
    Chart {
        repository: &'a str,
    },
}

/// An image's name, or a version, split into what `follow` changes and what it keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tagged<'a> {
    /// The image without its tag. It is empty if the value is only a tag or a version.
    pub image: &'a str,
    pub tag: &'a str,
    pub digest: Option<&'a str>,
}

impl<'a> Follower<'a> {
    pub fn current(&self) -> Tagged<'a> {
        let (name, digest) = match self.value.split_once('@') {
            Some((name, digest)) => (name, Some(digest)),
            None => (self.value, None),
        };
        let is_only_tag = self.follow.image.is_some() || matches!(self.subject, Subject::Chart { .. });
        let (image, tag) = match name.rsplit_once(':') {
            _ if is_only_tag => ("", name),
            // A colon before the last slash is that of a registry's port.
            Some((image, tag)) if !tag.contains('/') => (image, tag),
            _ => (name, "latest"),
        };
        Tagged { image, tag, digest }
    }

    /// Returns the image whose tags are followed.
    pub fn image(&self) -> &'a str {
        self.follow.image.as_deref().unwrap_or(self.current().image)
    }
}

impl std::fmt::Display for Tagged<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.image.is_empty() {
            write!(f, "{}:", self.image)?;
        }
        f.write_str(self.tag)?;
        match self.digest {
            Some(digest) => write!(f, "@{digest}"),
            None => Ok(()),
        }
    }
}

/// Returns the values of a spec that have `follow`.
pub fn followers(spec: &Spec) -> Vec<Follower<'_>> {
    let mut finder = Finder::default();
    let top = Place::default();
    match &spec.body {
        Body::ResourceTemplate(body) => {
            finder.add_values(&top, &body.variables, &body.contexts);
            finder.add_chart(&top, body.provider, &body.provider_options);
        }
        Body::EnvironmentTemplate(body) => finder.add_values(&top, &body.variables, &body.contexts),
        Body::Environment(body) => finder.add_values(&top, &body.variables, &body.contexts),
        Body::ConfigContext(body) => finder.add_values(&top, &body.variables, &[]),
        Body::Resource(body) => finder.add_values(&top, &body.variables, &[]),
        _ => {}
    }
    for (index, entry) in spec.resources().iter().enumerate() {
        let place = top.below("resources", index, Step::Named(&entry.name));
        finder.add_values(&place, &entry.variables, &entry.contexts);
        if let (Some(provider), Some(options)) = (entry.provider, &entry.provider_options) {
            finder.add_chart(&place, provider, options);
        }
    }
    finder.0
}

/// A map in a spec, as a path for the editor and as a JSON pointer. Both start below `spec`.
#[derive(Clone, Default)]
struct Place<'a> {
    path: Vec<Step<'a>>,
    pointer: String,
}

impl<'a> Place<'a> {
    fn below(&self, list: &'a str, index: usize, item: Step<'a>) -> Self {
        let mut place = self.at(list);
        place.path.push(item);
        place.pointer += &format!("/{index}");
        place
    }

    fn at(&self, key: &'a str) -> Self {
        Self {
            path: [&self.path[..], &[Step::Key(key)]].concat(),
            pointer: format!("{}/{key}", self.pointer),
        }
    }
}

#[derive(Default)]
struct Finder<'a>(Vec<Follower<'a>>);

impl<'a> Finder<'a> {
    fn add_values(&mut self, owner: &Place<'a>, variables: &'a [Variable], contexts: &'a [ContextRef]) {
        for (index, variable) in variables.iter().enumerate() {
            let Some(follow) = &variable.follow else { continue };
            // A name may be listed twice, with different selectors.
            let is_first = variables.iter().position(|other| other.name == variable.name) == Some(index);
            let item = if is_first {
                Step::Named(&variable.name)
            } else {
                Step::Index(index)
            };
            let place = owner.below("variables", index, item);
            self.0.push(Follower {
                name: &variable.name,
                path: place.at("value").path,
                pointer: format!("/spec{}/follow", place.pointer),
                follow,
                value: variable.value.as_deref().unwrap_or_default(),
                subject: Subject::Image {
                    is_sensitive: variable.options.is_sensitive(),
                },
            });
        }
        for (index, context) in contexts.iter().enumerate() {
            if let Some(data) = &context.data {
                let place = owner.below("contexts", index, Step::Index(index)).at("data");
                self.add_values(&place, &data.variables, &[]);
            }
        }
    }

    fn add_chart(&mut self, owner: &Place<'a>, provider: ProviderKind, options: &'a ProviderOptions) {
        let helm = options
            .for_kubernetes(provider)
            .and_then(|options| options.helm.as_ref());
        let Some((helm, follow)) = helm.and_then(|helm| Some((helm, helm.follow.as_ref()?))) else {
            return;
        };
        let key = if provider == ProviderKind::OpenShift {
            "openshift"
        } else {
            "kubernetes"
        };
        let place = owner.at("providerOptions").at(key).at("helm");
        self.0.push(Follower {
            name: helm.chart.as_deref().unwrap_or_default(),
            path: place.at("version").path,
            pointer: format!("/spec{}/follow", place.pointer),
            follow,
            value: helm.version.as_deref().unwrap_or_default(),
            subject: Subject::Chart {
                repository: helm.repository.as_deref().unwrap_or_default(),
            },
        });
    }
}
