//! Keeps credentials out of addresses.

use url::Url;

/// Returns a repository's address in a form that may be shown or stored.
pub fn without_credentials(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else {
        return address.to_owned();
    };
    match rest.rsplit_once('@') {
        // An SSH user name is part of the address, but an HTTP user name is often a token.
        Some((login, host)) if scheme.contains("ssh") => {
            let user = login.split(':').next().unwrap_or(login);
            format!("{scheme}://{user}@{host}")
        }
        Some((_, host)) if scheme != "file" => format!("{scheme}://{host}"),
        _ => address.to_owned(),
    }
}

/// Whether `address` is an HTTP or HTTPS URL with no user name or password in it.
pub(super) fn is_plain_address(address: &str) -> bool {
    parse_plain_address(address).is_some()
}

pub(super) fn parse_plain_address(address: &str) -> Option<Url> {
    Url::parse(address)
        .ok()
        .filter(|url| is_http(url) && url.username().is_empty() && url.password().is_none())
}

pub(super) fn is_http(url: &Url) -> bool {
    url.scheme().starts_with("http")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_lose_their_credentials() {
        assert_eq!(
            without_credentials("https://u:p@ss@git.example.com/a.git"),
            "https://git.example.com/a.git"
        );
        assert_eq!(
            without_credentials("ssh://git@example.com/a.git"),
            "ssh://git@example.com/a.git"
        );
    }
}
