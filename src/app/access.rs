//! Who somebody is, and what that lets them see and do.

use std::collections::BTreeMap;

use super::App;
use crate::base::{Diagnostic, Digest, Result, Secret};
use crate::config::{Access, GROUP_PREFIX, TokenConfig, TokenRole};
use crate::connect::{SignedIn, read_secret};
use crate::spec::{Member, Role};

const SHORTEST_TOKEN: usize = 16;

/// Rights are worked out from it at each request, so that taking one away takes effect at once.
#[derive(Clone)]
pub enum Principal {
    /// The digest of what was presented.
    Token(Digest),
    User {
        issuer: String,
        name: String,
        groups: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    Reader,
    Owner,
    Admin,
}

#[derive(Clone, Debug, Default)]
pub struct Rights {
    pub name: String,
    /// In every project.
    pub(super) role: Option<TokenRole>,
    pub(super) projects: BTreeMap<String, Role>,
}

impl Rights {
    /// Whoever can open the state folder.
    pub(super) fn local() -> Self {
        Self { role: Some(TokenRole::Admin), ..Self::default() }
    }

    fn of(name: &str, groups: &[String], role: Option<TokenRole>, access: &Access, members: &Members) -> Self {
        let means = |listed: &String| match listed.strip_prefix(GROUP_PREFIX) {
            Some(group) => groups.iter().any(|own| own == group),
            None => listed == name,
        };
        let projects = members.iter().filter_map(|(project, all)| {
            let own = all.iter().filter(|member| means(&member.name)).map(|member| member.role);
            Some((project.clone(), own.max_by_key(|role| *role == Role::Owner)?))
        });
        // A role in the operator's file is all that a token has: the repository cannot raise it.
        let projects = if role.is_some() { BTreeMap::new() } else { projects.collect() };
        let role = role.or(access.admins.iter().any(means).then_some(TokenRole::Admin));
        Self { name: name.to_owned(), role, projects }
    }

    pub(super) fn is_admin(&self) -> bool {
        self.role == Some(TokenRole::Admin)
    }

    pub(super) fn covers_all(&self, need: Need) -> bool {
        self.is_admin() || (self.role.is_some() && need <= Need::Reader)
    }

    pub(super) fn covers(&self, project: &str, need: Need) -> bool {
        let most = |role: &Role| if *role == Role::Owner { Need::Owner } else { Need::Reader };
        self.covers_all(need) || self.projects.get(project).is_some_and(|role| need <= most(role))
    }

    /// Fails unless it holds in some project.
    pub fn check(&self, need: Need) -> Result<()> {
        let holds = self.covers_all(need) || self.projects.keys().any(|project| self.covers(project, need));
        if holds || need == Need::Nothing { Ok(()) } else { Err(self.refusal(need)) }
    }

    pub(super) fn refusal(&self, need: Need) -> Diagnostic {
        let (who, help) = match need {
            Need::Admin => ("an admin", "ask the operator, who lists them under `access`"),
            Need::Owner => ("an owner of the project", "an owner is listed in the Project's `members`"),
            Need::Reader | Need::Nothing => ("a member of a project", "a member is listed in a Project's `members`"),
        };
        Diagnostic::error("forbidden", format!("this takes {who}, and `{}` is not one", self.name)).help(help)
    }
}

type Members = BTreeMap<String, Vec<Member>>;

impl Principal {
    pub fn of_token(token: &str) -> Self {
        Self::Token(Digest::of_bytes(token.as_bytes()))
    }
}

pub(super) fn read_token(name: &str, token: &TokenConfig) -> Result<Secret<String>> {
    let place = token.place().ok_or_else(|| Diagnostic::error("invalid-config", "it has no `env` or `file`"));
    let read = place.and_then(|place| read_secret(&place)).and_then(|secret| match secret.expose().len() {
        SHORTEST_TOKEN.. => Ok(secret),
        _ => Err(Diagnostic::error(
            "weak-token",
            format!("it has under {SHORTEST_TOKEN} characters, and is not accepted"),
        )
        .help("`openssl rand -hex 32` makes one")),
    });
    read.map_err(|error| error.context(format!("the token `{name}`")))
}

impl App {
    /// `None` for a stranger.
    pub async fn rights(&self, principal: &Principal) -> Option<Rights> {
        let config = self.config();
        let (name, groups, role) = match principal {
            Principal::Token(given) => {
                // Digests are compared, so the time that it takes says nothing of a token.
                let mut fitting = config.access.tokens.iter().filter(|(name, token)| {
                    read_token(name, token).is_ok_and(|own| Digest::of_bytes(own.expose().as_bytes()) == *given)
                });
                // One that two names share could be used in either's name.
                let (name, token) = fitting.next().filter(|_| fitting.next().is_none())?;
                (name, &[][..], token.role)
            }
            Principal::User { issuer, name, groups } => {
                config.access.oidc.as_ref().filter(|oidc| oidc.issuer == *issuer)?;
                (Some(name).filter(|name| !config.access.tokens.contains_key(*name))?, &groups[..], None)
            }
        };
        let generation = if role.is_some() { Default::default() } else { self.current().await.unwrap_or_default() };
        Some(Rights::of(name, groups, role, &config.access, &generation.members))
    }

    /// Records the sign-in.
    pub fn admit(&self, issuer: &str, SignedIn { name, groups }: SignedIn) -> Result<Principal> {
        if self.config().access.tokens.contains_key(&name) {
            return Err(Diagnostic::error("sign-in", format!("`{name}` is also a token's name"))
                .help("ask the operator to rename the token"));
        }
        tracing::info!("{name} signed in");
        Ok(Principal::User { issuer: issuer.to_owned(), name, groups })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stronger_membership_counts_and_no_name_passes_for_a_group() {
        let member = |name: &str, role| Member { name: name.into(), role };
        let members = [("shop".into(), vec![member("ann", Role::ReadOnly), member("group:dev", Role::Owner)])].into();
        let access = Access { admins: vec!["group:ops".into()], ..Access::default() };
        let most = |name: &str, group: &str, role| {
            let rights = Rights::of(name, &[group.to_owned()], role, &access, &members);
            [Need::Admin, Need::Owner, Need::Reader].into_iter().find(|need| rights.covers("shop", *need))
        };
        assert_eq!(most("ann", "", None), Some(Need::Reader));
        assert_eq!(most("ann", "dev", None), Some(Need::Owner));
        assert_eq!(most("bob", "ops", None), Some(Need::Admin));
        assert_eq!(most("group:ops", "ann", None), None);
        assert_eq!(most("ann", "dev", Some(TokenRole::ReadOnly)), Some(Need::Reader));
    }
}
