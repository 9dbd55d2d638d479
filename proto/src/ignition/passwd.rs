//! The `passwd` section: SSH keys and password hashes of existing accounts.

use std::collections::BTreeMap;

use super::STRAYS;
use crate::{
    config::{Bytes, User},
    field::Field,
};

/// What only the creation of an account could honour.
const CREATION: &str = "uid gecos homeDir noCreateHome primaryGroup groups noUserGroup noLogInit \
    shell system create";
const USE_SYSUSERS: &str = "create accounts with a file in /etc/sysusers.d";

pub(super) fn read(passwd: &Field) -> BTreeMap<String, User> {
    passwd.expect_keys("users groups", STRAYS);
    let groups = passwd.get("groups");
    groups.refuse("Refit does not manage groups", USE_SYSUSERS);
    let known = format!("name sshAuthorizedKeys passwordHash shouldExist {CREATION}");
    let mut users = BTreeMap::<String, User>::new();
    for entry in passwd.get("users").items() {
        let entry = entry.named_by("name");
        entry.expect_keys(&known, STRAYS);
        for key in CREATION.split_whitespace() {
            let message = format!("Refit sets only SSH keys and password hashes, not {key}");
            entry.get(key).refuse(message, USE_SYSUSERS);
        }
        let should_exist = entry.get("shouldExist");
        match should_exist.boolean() {
            Some(false) => should_exist.error("Refit does not delete accounts", "remove the entry"),
            // Rendering drops the key, so whoever kept it expects the account to be created.
            Some(true) if entry.is_strict() => {
                should_exist.error("Refit does not create accounts", "remove the key");
            }
            _ => {}
        }
        let name = entry.get("name");
        if name.required_text("name an existing account").is_none() {
            continue;
        }
        if let Some(name) = account_name(&name) {
            let user = users.entry(name.to_owned()).or_default();
            let keys = entry.get("sshAuthorizedKeys").items();
            user.ssh_keys.extend(keys.flat_map(|key| ssh_keys(&key)));
            if let Some(hash) = password_hash(&entry.get("passwordHash")) {
                user.password_hash = Some(hash);
            }
        }
    }
    users
}

pub(crate) fn account_name<'a>(field: &Field<'a>) -> Option<&'a str> {
    let name = field.filled_text()?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-@$".contains(c);
    let valid = name.len() <= 255 && name.chars().all(allowed) && !name.starts_with(['-', '.']);
    if !valid {
        let message = format!("invalid account name {name:?}");
        field.error(message, "use letters, digits, dots, dashes and underscores");
    }
    valid.then_some(name)
}

/// One entry may hold several keys, a line each.
fn ssh_keys(field: &Field) -> Vec<String> {
    let text = field.text().unwrap_or_default();
    if text.contains("PRIVATE KEY-----") {
        let remedy = "use the .pub file, and replace this key pair";
        field.error("this is a private key", remedy);
        return Vec::new();
    }
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let checked = lines.inspect(|line| {
        if line.contains(|c: char| c.is_control() && c != '\t') {
            field.error("the key has a control character", "remove it");
        } else if !line.starts_with('#') && !line.contains([' ', '\t']) {
            let remedy = "write each on one line, as TYPE BASE64 COMMENT";
            field.warn("this does not look like a public key", remedy);
        }
    });
    checked.map(str::to_owned).collect()
}

/// An empty hash would let anyone log in, so it counts as none.
fn password_hash(field: &Field) -> Option<Bytes> {
    let hash = field.text().map(str::trim).filter(|h| !h.is_empty())?;
    let remedy = "make one with `mkpasswd` or `openssl passwd -6`";
    if hash.contains(|c: char| c == ':' || c.is_control() || c.is_whitespace()) {
        field.error("a password hash has no colon, space or line break", remedy);
    } else if !hash.starts_with(['$', '!', '*']) {
        field.warn("this does not look like a password hash", remedy);
    }
    Some(hash.into())
}
