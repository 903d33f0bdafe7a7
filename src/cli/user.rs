//! Finds the name of the person who runs a command, for approvals and the audit log.

use crate::app::Requester;
use crate::base::Result;

/// The environment variables that can name the user, in order of preference. Under sudo, `USER` is `root`.
const USER_VARIABLES: [&str; 3] = ["SUDO_USER", "USER", "LOGNAME"];

/// Returns the user who runs this command. The name is not verified, since it can come from the environment.
pub fn current_user(reason: Option<String>) -> Result<Requester> {
    Requester::new(user_name(), reason)
}

fn user_name() -> String {
    for variable in USER_VARIABLES {
        if let Ok(name) = std::env::var(variable)
            && !name.is_empty()
        {
            return name;
        }
    }
    // Containers and CI jobs often set none of the variables.
    let passwd = std::fs::read("/etc/passwd").unwrap_or_default();
    account_name(&String::from_utf8_lossy(&passwd), rustix::process::getuid().as_raw())
}

/// Looks a user id up in the text of `/etc/passwd`. If it has no account there, returns a phrase with the id.
fn account_name(passwd: &str, uid: u32) -> String {
    for line in passwd.lines() {
        let fields: Vec<&str> = line.split(':').collect();
        if let [name, _password, account_uid, ..] = fields[..]
            && account_uid.parse() == Ok(uid)
            && !name.is_empty()
            && !name.starts_with('#')
        {
            return name.to_owned();
        }
    }
    format!("local user {uid}")
}

#[cfg(test)]
mod tests {
    use super::account_name;

    const PASSWD: &str = "\
#old:x:1000:1000::/home/old:/bin/sh
root:x:0:0:root:/root:/bin/bash
not an entry
ana:x:1000:100:Ana:/home/ana:/bin/sh
";

    #[test]
    fn an_account_is_found_by_its_user_id() {
        assert_eq!(account_name(PASSWD, 0), "root");
        assert_eq!(account_name(PASSWD, 1000), "ana");
    }

    #[test]
    fn a_user_without_an_account_is_described_by_number() {
        assert_eq!(account_name(PASSWD, 100), "local user 100");
        assert_eq!(account_name("", 0), "local user 0");
    }
}
