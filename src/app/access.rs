//! Authorization: works out what a token or a signed-in user may see and do.

use std::collections::BTreeMap;

use super::App;
use crate::base::{Code, Diagnostic, Digest, Result, Secret};
use crate::infra::connect::{SignedIn, read_secret};
use crate::model::config::{Access, GROUP_PREFIX, TokenConfig, TokenRole};
use crate::model::spec::{Member, Role};

const MIN_TOKEN_LENGTH: usize = 16;

/// The members of each project, by the project's name.
type ProjectMembers = BTreeMap<String, Vec<Member>>;

/// The identity that a caller has presented.
///
/// [`Permissions`] are worked out from the principal at each request, so that revoking access takes effect at once.
#[derive(Clone)]
pub enum Principal {
    /// The digest of a token, which may or may not be valid.
    Token(Digest),
    /// A user who signed in with OpenID Connect.
    User {
        issuer: String,
        name: String,
        groups: Vec<String>,
    },
}

impl Principal {
    pub fn from_token(token: &str) -> Self {
        Self::Token(Digest::of_bytes(token.as_bytes()))
    }
}

/// The weakest role that may make a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequiredRole {
    /// Any authenticated caller may make the request, even one that belongs to no project.
    None,
    Reader,
    Owner,
    Admin,
}

impl RequiredRole {
    fn is_met_by(self, project_role: Role) -> bool {
        match self {
            Self::None | Self::Reader => true,
            Self::Owner => project_role == Role::Owner,
            Self::Admin => false,
        }
    }
}

/// The roles that a caller has.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    /// The name of the token or the user. It is empty for a command on the daemon's own machine.
    pub name: String,
    /// A role from the config file, which applies in every project.
    pub(super) global_role: Option<TokenRole>,
    /// The roles that Project specs give, by the project's name.
    pub(super) project_roles: BTreeMap<String, Role>,
}

impl Permissions {
    /// Returns the permissions of a command on the daemon's own machine. Whoever can open the state folder is an admin.
    pub(super) fn local() -> Self {
        Self {
            global_role: Some(TokenRole::Admin),
            ..Self::default()
        }
    }

    fn new(
        name: &str,
        groups: &[String],
        token_role: Option<TokenRole>,
        access: &Access,
        members: &ProjectMembers,
    ) -> Self {
        let mut permissions = Self {
            name: name.to_owned(),
            global_role: token_role,
            project_roles: BTreeMap::new(),
        };
        // A token with a role in the config file has only that role. The repository cannot raise it.
        if token_role.is_some() {
            return permissions;
        }

        let names_caller = |entry: &String| match entry.strip_prefix(GROUP_PREFIX) {
            Some(listed_group) => groups.iter().any(|group| group == listed_group),
            None => entry == name,
        };
        if access.admins.iter().any(names_caller) {
            permissions.global_role = Some(TokenRole::Admin);
        }
        for (project, project_members) in members {
            let strongest_role = project_members
                .iter()
                .filter(|member| names_caller(&member.name))
                .map(|member| member.role)
                .max_by_key(|role| *role == Role::Owner);
            if let Some(role) = strongest_role {
                permissions.project_roles.insert(project.clone(), role);
            }
        }
        permissions
    }

    pub(super) fn is_local(&self) -> bool {
        self.name.is_empty()
    }

    pub(super) fn is_admin(&self) -> bool {
        self.global_role == Some(TokenRole::Admin)
    }

    pub(super) fn has_role_everywhere(&self, required: RequiredRole) -> bool {
        match required {
            RequiredRole::None | RequiredRole::Reader => self.global_role.is_some(),
            RequiredRole::Owner | RequiredRole::Admin => self.is_admin(),
        }
    }

    pub(super) fn has_role_in(&self, project: &str, required: RequiredRole) -> bool {
        let project_role = self.project_roles.get(project);
        self.has_role_everywhere(required) || project_role.is_some_and(|role| required.is_met_by(*role))
    }

    /// Fails unless the caller has the role in at least one project.
    pub fn require_in_some_project(&self, required: RequiredRole) -> Result<()> {
        let is_allowed = required == RequiredRole::None
            || self.has_role_everywhere(required)
            || self.project_roles.values().any(|role| required.is_met_by(*role));
        if is_allowed {
            Ok(())
        } else {
            Err(self.forbidden(required))
        }
    }

    /// Returns the error for a caller that lacks the role.
    pub(super) fn forbidden(&self, required: RequiredRole) -> Diagnostic {
        let (role, help) = match required {
            RequiredRole::Admin => ("an admin", "admins are listed under `access` in the config file"),
            RequiredRole::Owner => (
                "an owner of the project",
                "an owner is listed in the Project's `members`",
            ),
            RequiredRole::Reader | RequiredRole::None => {
                ("a member of a project", "a member is listed in a Project's `members`")
            }
        };
        let message = format!("this takes {role}, and `{}` is not one", self.name);
        Diagnostic::error(Code::Forbidden, message).help(help)
    }
}

impl App {
    /// Returns the principal's current permissions, or `None` if the config file does not accept the principal.
    pub async fn permissions_of(&self, principal: &Principal) -> Option<Permissions> {
        let config = self.config();
        let access = &config.access;
        match principal {
            Principal::Token(digest) => {
                let (name, token) = find_token(access, *digest)?;
                if token.role.is_some() {
                    // Membership does not matter for this token, so do not wait for the repository.
                    return Some(Permissions::new(name, &[], token.role, access, &ProjectMembers::new()));
                }
                Some(self.permissions_of_member(name, &[], access).await)
            }
            Principal::User { issuer, name, groups } => {
                // The config file may have changed since the user signed in.
                let is_issuer_trusted = access.oidc.as_ref().is_some_and(|oidc| oidc.issuer == *issuer);
                if !is_issuer_trusted || access.tokens.contains_key(name) {
                    return None;
                }
                Some(self.permissions_of_member(name, groups, access).await)
            }
        }
    }

    /// Looks a caller up in the Projects' members. If the repository cannot be read, nobody is a member.
    async fn permissions_of_member(&self, name: &str, groups: &[String], access: &Access) -> Permissions {
        let generation = self.load_generation().await.unwrap_or_default();
        Permissions::new(name, groups, None, access, &generation.members)
    }

    /// Accepts and logs a user whom the identity provider has authenticated.
    ///
    /// Fails if a token has the same name, because the user would get that token's memberships.
    pub fn sign_in(&self, issuer: &str, user: SignedIn) -> Result<Principal> {
        let SignedIn { name, groups } = user;
        if self.config().access.tokens.contains_key(&name) {
            return Err(
                Diagnostic::error(Code::SignIn, format!("`{name}` is also a token's name"))
                    .help("ask an admin to rename the token in the config file"),
            );
        }
        tracing::info!("{name} signed in");
        Ok(Principal::User {
            issuer: issuer.to_owned(),
            name,
            groups,
        })
    }
}

/// Returns the name and settings of the token that has this digest. Comparing digests, and not the tokens themselves,
/// keeps the time that this takes from revealing anything about a token.
fn find_token(access: &Access, digest: Digest) -> Option<(&String, &TokenConfig)> {
    let mut matches = access.tokens.iter().filter(|(name, token)| {
        read_token(name, token).is_ok_and(|secret| Digest::of_bytes(secret.expose().as_bytes()) == digest)
    });
    let first_match = matches.next()?;
    // Refuse a token that two names share, because its user could act under either name.
    if matches.next().is_some() {
        return None;
    }
    Some(first_match)
}

/// Reads the value of an API token from its file or environment variable. Fails if the token is too short to be safe.
pub(super) fn read_token(name: &str, token: &TokenConfig) -> Result<Secret<String>> {
    read_token_value(token).map_err(|error| error.context(format!("the token `{name}`")))
}

fn read_token_value(token: &TokenConfig) -> Result<Secret<String>> {
    let Some(secret_ref) = token.place() else {
        return Err(Diagnostic::error(Code::InvalidConfig, "it has no `env` or `file`"));
    };
    let secret = read_secret(&secret_ref)?;
    if secret.expose().len() < MIN_TOKEN_LENGTH {
        let message = format!("it has under {MIN_TOKEN_LENGTH} characters, and is not accepted");
        return Err(Diagnostic::error(Code::WeakToken, message).help("`openssl rand -hex 32` makes one"));
    }
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a caller's strongest role in a project where `ann` is a reader and the members of the group `dev` are
    /// owners. The members of the group `ops` are admins.
    fn strongest_role(name: &str, group: &str, token_role: Option<TokenRole>) -> Option<RequiredRole> {
        let member = |name: &str, role| Member {
            name: name.into(),
            role,
        };
        let shop_members = vec![member("ann", Role::ReadOnly), member("group:dev", Role::Owner)];
        let members = ProjectMembers::from([("shop".into(), shop_members)]);
        let access = Access {
            admins: vec!["group:ops".into()],
            ..Access::default()
        };
        let permissions = Permissions::new(name, &[group.to_owned()], token_role, &access, &members);
        [RequiredRole::Admin, RequiredRole::Owner, RequiredRole::Reader]
            .into_iter()
            .find(|role| permissions.has_role_in("shop", *role))
    }

    #[test]
    fn a_caller_gets_the_strongest_role_of_their_name_and_groups() {
        assert_eq!(strongest_role("ann", "", None), Some(RequiredRole::Reader));
        assert_eq!(strongest_role("ann", "dev", None), Some(RequiredRole::Owner));
        assert_eq!(strongest_role("bob", "ops", None), Some(RequiredRole::Admin));
    }

    #[test]
    fn user_names_and_group_names_do_not_match_each_other() {
        assert_eq!(strongest_role("group:ops", "ann", None), None);
    }

    #[test]
    fn membership_does_not_raise_the_role_of_a_token() {
        let role = strongest_role("ann", "dev", Some(TokenRole::ReadOnly));
        assert_eq!(role, Some(RequiredRole::Reader));
    }
}
