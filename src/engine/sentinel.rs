//! Keeps a watch on everything that is claimed, and tells the coordinator what has been touched.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::coordinator::Message;
use crate::base::{Digest, EnvId, locked};
use crate::gate::retry::backoff;
use crate::plan::{Item, Stop};
use crate::provider::{self, Lookout, Sighting, Watched};
use crate::record::EnvRecord;
use crate::run::Services;
use crate::source::ProviderId;
use crate::spec::DriftMode;

/// With this many scopes of a class, one watch over the whole realm is cheaper.
const WORTH_WIDENING: usize = 4;
/// A run saves its record several times.
const SETTLE: Duration = Duration::from_millis(50);
/// A right that was missing may have been granted since.
const REFUSAL_LASTS: Duration = Duration::from_secs(600);

type Post = (ProviderId, Watched);

/// Begins afresh whenever the operator's file has changed.
pub async fn keep_watch(mut services: watch::Receiver<Services>, messages: mpsc::UnboundedSender<Message>) {
    loop {
        let sentinel = Sentinel::new(services.borrow_and_update().clone(), messages.clone());
        tokio::select! {
            () = sentinel.run() => {}
            Ok(()) = services.changed() => {}
        }
    }
}

struct Sentinel {
    services: Services,
    messages: mpsc::UnboundedSender<Message>,
    /// What each environment needs, and the record that this was worked out from.
    needs: HashMap<EnvId, (Arc<EnvRecord>, BTreeSet<Post>)>,
    refused: BTreeMap<Post, Instant>,
    running: BTreeMap<Post, AbortHandle>,
    /// Each ends only when it is refused.
    tasks: JoinSet<Post>,
}

impl Sentinel {
    fn new(services: Services, messages: mpsc::UnboundedSender<Message>) -> Self {
        Self {
            services,
            messages,
            needs: HashMap::new(),
            refused: BTreeMap::new(),
            running: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Never ends.
    async fn run(mut self) {
        let mut revisions = self.services.store.revisions();
        loop {
            let started = Instant::now();
            self.staff_posts();
            // It looks at every environment, and so takes a tenth of the time at most.
            let pause = SETTLE.max(started.elapsed() * 10);
            tokio::select! {
                Ok(()) = revisions.changed() => sleep(pause).await,
                Some(ended) = self.tasks.join_next() => {
                    self.refused.extend(ended.map(|post| (post, Instant::now() + REFUSAL_LASTS)));
                }
                () = sleep(REFUSAL_LASTS) => {}
            }
        }
    }

    fn staff_posts(&mut self) {
        let records = self.services.store.envs();
        self.needs.retain(|id, (seen, _)| records.get(id).is_some_and(|now| Arc::ptr_eq(now, seen)));
        for (id, record) in records {
            self.needs.entry(id).or_insert_with(|| (record.clone(), posts_for(&self.services, &record)));
        }
        self.refused.retain(|_, until| *until > Instant::now());
        let mut classes: BTreeMap<Post, BTreeSet<&Post>> = BTreeMap::new();
        for post in self.needs.values().flat_map(|(_, posts)| posts) {
            classes.entry((post.0, Watched { scope: None, ..post.1.clone() })).or_default().insert(post);
        }
        let wanted = classes.into_iter().flat_map(|(wide, narrow)| {
            match narrow.len() >= WORTH_WIDENING && !self.refused.contains_key(&wide) {
                true => vec![wide],
                false => narrow.into_iter().filter(|post| !self.refused.contains_key(*post)).cloned().collect(),
            }
        });
        let wanted: BTreeSet<Post> = wanted.collect();
        self.running
            .extract_if(.., |post, task| !wanted.contains(post) || task.is_finished())
            .for_each(|(_, task)| task.abort());
        for post in wanted {
            let guard = || Guard {
                services: self.services.clone(),
                messages: self.messages.clone(),
                post: post.clone(),
                contents: Mutex::default(),
            };
            self.running.entry(post.clone()).or_insert_with(|| self.tasks.spawn(guard().stand()));
        }
    }
}

fn posts_for(services: &Services, record: &EnvRecord) -> BTreeSet<Post> {
    let mut posts = BTreeSet::new();
    for (id, deployment) in
        record.deployments.iter().filter(|(_, one)| one.complete && record.drift.mode != Some(DriftMode::Off))
    {
        let (inputs, inventory) = (&deployment.inputs, services.store.inventory(id));
        let Ok(connection) = services.tools.route(inputs) else { continue };
        let is_shared = matches!(services.tools.config.identity(&inputs.connection, &record.id.project), Ok(None));
        let places =
            inventory.keys().filter_map(|item| Some((&item.realm, provider::get(inputs.provider).watched_as(item)?)));
        posts.extend(places.collect::<BTreeSet<_>>().into_iter().map(|(realm, (class, scope))| {
            let project = if is_shared { String::new() } else { record.id.project.clone() };
            let (connection, realm, class) = (connection.clone(), realm.clone(), class.to_owned());
            (inputs.provider, Watched { connection, project, realm, class, scope: scope.map(str::to_owned) })
        }));
    }
    posts
}

struct Guard {
    services: Services,
    messages: mpsc::UnboundedSender<Message>,
    post: Post,
    /// What each claimed item held when it was last seen.
    contents: Mutex<HashMap<String, Digest>>,
}

impl Guard {
    async fn stand(self) -> Post {
        let ((provider, watched), mut failures) = (&self.post, 0);
        loop {
            let started = Instant::now();
            match provider::get(*provider).watch(watched, &self.services.tools, &self).await {
                Err(Stop::Fail(error)) if watched.scope.is_some() || !self.is_wide() => {
                    tracing::warn!("{error}");
                    return self.post;
                }
                Err(Stop::Fail(_)) => return self.post,
                _ => failures = if started.elapsed() > Duration::from_secs(30) { 0 } else { failures + 1 },
            }
            sleep(backoff(Duration::from_millis(250), failures, Duration::from_secs(30))).await;
        }
    }

    /// It stands in for narrower watches, which are tried if it is refused.
    fn is_wide(&self) -> bool {
        self.claimed()
            .iter()
            .any(|item| provider::get(self.post.0).watched_as(item).is_some_and(|(_, scope)| scope.is_some()))
    }

    fn claimed(&self) -> Vec<Item> {
        let (provider, watched) = &self.post;
        self.services.store.items_where(&|item| {
            let is_covered = |(class, scope): (&str, Option<&str>)| {
                class == watched.class && watched.scope.as_deref().is_none_or(|own| Some(own) == scope)
            };
            item.realm == watched.realm && provider::get(*provider).watched_as(item).is_some_and(is_covered)
        })
    }
}

impl Lookout for Guard {
    fn saw(&self, key: &str, sighting: Option<Sighting>) {
        let item = Item { realm: self.post.1.realm.clone(), key: key.to_owned() };
        let (claim, mut contents) = (self.services.store.claim_on(&item), locked(&self.contents));
        let is_same = match sighting.as_ref().filter(|_| claim.is_some()) {
            Some(sighting) => contents.insert(key.to_owned(), sighting.content) == Some(sighting.content),
            None => {
                contents.remove(key);
                false
            }
        };
        let revision = sighting.map(|sighting| sighting.revision);
        if let Some((owner, _)) =
            claim.filter(|(_, owned)| !is_same && (revision.is_none() || owned.revision != revision))
        {
            let _ = self.messages.send(Message::Touched(owner.env, item, revision));
        }
    }

    fn listed(&self, keys: &HashSet<String>) {
        self.claimed().iter().filter(|item| !keys.contains(&item.key)).for_each(|item| self.saw(&item.key, None));
    }
}
