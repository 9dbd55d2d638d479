//! The `passwd` section: accounts, groups, SSH keys and password hashes.

use super::{Declared, Fragment, STRAYS};
use crate::{
    config::{Bytes, Group, HostPath, UserAccount},
    field::{Field, Strays},
};

/// What describes the account itself, and so needs `shouldExist: true`.
const ACCOUNT: &str =
    "uid gecos homeDir noCreateHome primaryGroup groups noUserGroup noLogInit shell system";
const ADD_SHOULD_EXIST: &str = "add `shouldExist: true`";
/// The keys of Ansible's `user` module.
const ANSIBLE: Strays = &[
    (
        "append",
        "remove it, and list in `groups` all that the account must keep: it leaves the others",
    ),
    ("comment", "write `gecos`"),
    (
        "create_home",
        "a home is created unless you write `noCreateHome: true`",
    ),
    ("group", "write `primaryGroup`"),
    ("home", "write `homeDir`"),
    ("password", "write `passwordHash`"),
    (
        "state",
        "write `shouldExist: true`; to remove the account, remove its entry",
    ),
];

/// A fragment with nothing but users and groups.
pub(super) fn read(passwd: &Field) -> Fragment {
    passwd.expect_keys("users groups", STRAYS);
    let mut fragment = Fragment::default();
    for entry in passwd.get("groups").items() {
        add_group(&entry.named_by("name"), &mut fragment);
    }
    for entry in passwd.get("users").items() {
        add_user(&entry.named_by("name"), &mut fragment);
    }
    fragment
}

fn should_exist(entry: &Field) -> bool {
    let field = entry.get("shouldExist");
    let given = field.boolean();
    if given == Some(false) {
        let message = "Refit deletes only the accounts and groups that it has created";
        field.error(message, "remove the entry");
    }
    given == Some(true)
}

fn name<'a>(entry: &Field<'a>) -> Option<&'a str> {
    let field = entry.get("name");
    field.required_text("give it a name")?;
    account_name(&field)
}

pub(crate) fn id(field: &Field) -> Option<u32> {
    // The highest id means "leave unchanged" to chown.
    let id = field.integer_in(0, i64::from(u32::MAX - 1))?;
    id.try_into().ok()
}

fn add_group(entry: &Field, fragment: &mut Fragment) -> Option<()> {
    entry.expect_keys("name gid system shouldExist passwordHash", STRAYS);
    entry
        .get("passwordHash")
        .refuse("Refit sets no password for a group", "remove it");
    if !should_exist(entry) && entry.get("shouldExist").value.is_null() {
        entry.refuse("a group is created only on request", ADD_SHOULD_EXIST);
    }
    let spec = Group {
        gid: id(&entry.get("gid")),
        system: entry.get("system").boolean(),
    };
    let name = name(Some(entry).filter(|field| !field.is_empty())?)?.to_owned();
    let field = entry.path.clone();
    let earlier = fragment.groups.insert(name, Declared { field, spec });
    earlier.map(|_| entry.get("name").listed_twice())
}

fn add_user(entry: &Field, fragment: &mut Fragment) -> Option<()> {
    let mut known = format!("name sshAuthorizedKeys passwordHash shouldExist create {ACCOUNT}");
    let account = should_exist(entry).then(|| account(entry));
    for (key, remedy) in ANSIBLE
        .iter()
        .filter(|(key, _)| !entry.get(key).value.is_null())
    {
        let report = if account.is_some() {
            Field::error
        } else {
            Field::ignored
        };
        report(
            &entry.get(key),
            format!("{key} is Ansible's key, and has no effect"),
            remedy,
        );
        known += &format!(" {key}");
    }
    entry.expect_keys(&known, STRAYS);
    let remedy = "put its fields beside the name, and add `shouldExist: true`";
    entry
        .get("create")
        .refuse("create is a key of Ignition 2", remedy);
    for key in ACCOUNT.split_whitespace().filter(|_| account.is_none()) {
        let message = format!("{key} is set only for an account that Refit may create");
        entry.get(key).refuse(message, ADD_SHOULD_EXIST);
    }
    let name = name(entry)?;
    let user = fragment.users.entry(name.to_owned()).or_default();
    let keys = entry.get("sshAuthorizedKeys").items();
    user.ssh_keys.extend(keys.flat_map(|key| ssh_keys(&key)));
    if let Some(hash) = password_hash(&entry.get("passwordHash")) {
        user.password_hash = Some(hash);
    }
    let (account, field) = (account?, entry.path.clone());
    let declared = fragment.accounts.entry(name.to_owned());
    let spec = UserAccount::default();
    declared
        .or_insert(Declared { field, spec })
        .spec
        .merge(account);
    Some(())
}

fn account(entry: &Field) -> UserAccount {
    // Refit never writes the login records, whatever this says.
    entry.get("noLogInit").boolean();
    let groups = entry.get("groups").items();
    UserAccount {
        uid: id(&entry.get("uid")),
        gecos: column(&entry.get("gecos")),
        home_dir: path(&entry.get("homeDir")),
        primary_group: account_name(&entry.get("primaryGroup")).map(Into::into),
        groups: groups
            .filter_map(|field| account_name(&field))
            .map(Into::into)
            .collect(),
        shell: path(&entry.get("shell")),
        no_create_home: entry.get("noCreateHome").boolean(),
        no_user_group: entry.get("noUserGroup").boolean(),
        system: entry.get("system").boolean(),
    }
}

/// Text for one column of `/etc/passwd`.
fn column(field: &Field) -> Option<String> {
    let text = field.filled_text()?;
    if text.contains(|c: char| c == ':' || c.is_control()) {
        field.error(
            "/etc/passwd cannot hold a colon or a line break",
            "remove it",
        );
    }
    Some(text.to_owned())
}

fn path(field: &Field) -> Option<String> {
    let text = column(field)?;
    let trimmed = text.trim_end_matches('/');
    match trimmed.parse::<HostPath>() {
        Ok(_) => return Some(trimmed.to_owned()),
        Err(_) if text == "/" => {}
        Err(error) => field.error("not a usable path", error.to_string()),
    }
    Some(text)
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
