//! Users and groups in a tree, with this machine's `useradd` working on a copy.

use super::*;

fn root() -> Root {
    let root = Root::new();
    root.write(
        "etc/passwd",
        "root:x:0:0::/root:/bin/sh\nada:x:2000:2000::/home/ada:/bin/sh\n",
    );
    root.write("etc/shadow", "root:*:1::::::\nada:!:1::::::\n");
    root.write(
        "etc/group",
        "root:x:0:\nadm:x:4:ada\nsudo:x:27:\nada:x:2000:\n",
    );
    root.write("etc/gshadow", "root:*::\nadm:*::ada\nsudo:*::\nada:!::\n");
    root.write(
        "etc/login.defs",
        "UID_MIN 2000\nGID_MIN 2000\nSYS_UID_MAX 499\nSYS_GID_MAX 499\n",
    );
    root
}

fn users(users: Value) -> Value {
    config(json!({"passwd": {"users": users}}))
}

fn row(root: &Root, table: &str, name: &str) -> String {
    let table = root.read(&format!("etc/{table}"));
    let row = table
        .lines()
        .find(|row| row.starts_with(&format!("{name}:")));
    row.unwrap_or_default().to_owned()
}

#[test]
fn accounts_come_with_the_nodes_own_ranges_and_go_without_a_trace() {
    let root = root();
    let before = root.snapshot();
    let mut all = config(json!({"passwd": {
        "groups": [{"name": "ops", "gid": 3000, "shouldExist": true}],
        "users": [
            {"name": "ada", "shouldExist": true, "groups": ["ops", "sudo"], "shell": "/bin/bash"},
            {"name": "app", "shouldExist": true, "system": true, "homeDir": "/var/lib/app", "shell": "/bin/false"},
            {"name": "bob", "shouldExist": true, "gecos": "Bob", "primaryGroup": "ops", "groups": ["adm"], "shell": "/bin/sh",
             "sshAuthorizedKeys": ["ssh-ed25519 AAAA"], "passwordHash": "$6$a"},
        ],
    }}));
    all["spec"]["files"] =
        json!([{"path": "/var/lib/app/a", "text": "a", "user": "app", "group": "ops"}]);
    assert!(root.apply(&all).contains("add    account bob"));
    assert_eq!(
        row(&root, "passwd", "app"),
        "app:x:499:499::/var/lib/app:/bin/false"
    );
    assert_eq!(
        row(&root, "passwd", "bob"),
        "bob:x:2001:3000:Bob:/home/bob:/bin/sh"
    );
    assert_eq!(
        row(&root, "passwd", "ada"),
        "ada:x:2000:2000::/home/ada:/bin/bash"
    );
    let groups = ["adm", "sudo", "ops"].map(|name| row(&root, "group", name));
    assert_eq!(groups, ["adm:x:4:bob", "sudo:x:27:ada", "ops:x:3000:ada"]);
    assert!(row(&root, "shadow", "bob").starts_with("bob:$6$a:"));
    let owner = |path| {
        root.path(path)
            .metadata()
            .map(|metadata| (metadata.uid(), metadata.gid()))
            .unwrap()
    };
    assert_eq!(
        [
            "var/lib/app",
            "var/lib/app/a",
            "home/bob/.ssh/authorized_keys"
        ]
        .map(owner),
        [(499, 499), (499, 3000), (2001, 3000)]
    );

    let applied = root.snapshot();
    root.apply(&all);
    assert_eq!(root.snapshot(), applied);

    all["spec"]["config"]["passwd"]["users"][2]["passwordHash"].take();
    root.apply(&all);
    assert!(row(&root, "shadow", "bob").starts_with("bob:*:"));

    root.apply(&machine_config(json!({})));
    assert_eq!(root.snapshot(), before);
}

#[test]
fn a_home_with_files_stays_and_only_its_own_account_gets_it_back() {
    let root = root();
    let user = |name| json!({"name": name, "shouldExist": true});
    root.apply(&users(json!([user("bob")])));
    root.write("home/bob/thesis", "years of work");

    root.apply(&machine_config(json!({})));
    root.apply(&users(json!([user("eve")])));
    assert_eq!(
        (
            &*row(&root, "passwd", "bob"),
            &*root.read("home/bob/thesis")
        ),
        ("", "years of work")
    );
    assert!(row(&root, "passwd", "eve").starts_with("eve:x:2002:2002:"));

    root.apply(&users(json!([user("eve"), user("bob")])));
    assert!(row(&root, "passwd", "bob").starts_with("bob:x:2001:2001:"));
}

#[test]
fn a_shell_that_was_since_changed_by_hand_stays() {
    let root = root();
    root.apply(&users(
        json!([{"name": "ada", "shouldExist": true, "shell": "/bin/bash"}]),
    ));
    root.write(
        "etc/passwd",
        &root
            .read("etc/passwd")
            .replace("/bin/bash", "/sbin/nologin"),
    );
    root.apply(&machine_config(json!({})));
    assert!(row(&root, "passwd", "ada").ends_with(":/sbin/nologin"));
}

#[test]
fn a_group_stays_while_it_is_someone_elses_primary_group() {
    let root = root();
    root.apply(&config(
        json!({"passwd": {"groups": [{"name": "ops", "gid": 3000, "shouldExist": true}]}}),
    ));
    root.write(
        "etc/passwd",
        &(root.read("etc/passwd") + "kim:x:2500:3000::/:/bin/sh\n"),
    );
    root.apply(&machine_config(json!({})));
    assert_eq!(row(&root, "group", "ops"), "ops:x:3000:");
}

#[test]
fn what_clashes_with_the_node_is_refused() {
    let root = root();
    root.write("home/ada/.profile", "");
    std::os::unix::fs::chown(root.path("home/ada"), Some(2000), None).unwrap();
    let before = root.snapshot();
    for (mut user, words) in [
        (
            json!({"name": "bob", "uid": 2000}),
            "account bob: ada has the uid 2000 on this node",
        ),
        (json!({"name": "bob", "uid": 0}), "root has the uid 0"),
        (
            json!({"name": "ada", "uid": 2001}),
            "its uid is 2000 on this node",
        ),
        (
            json!({"name": "ada", "homeDir": "/srv"}),
            "its home is /home/ada",
        ),
        (
            json!({"name": "bob", "homeDir": "/home/ada"}),
            "belongs to the uid 2000",
        ),
        (
            json!({"name": "bob", "groups": ["wheel"]}),
            "this node has no group wheel",
        ),
        (
            json!({"name": "bob", "homeDir": "/var/lib/refit/bob"}),
            "cannot be changed",
        ),
        (json!({"name": "sudo"}), "has a group sudo already"),
        (json!({"name": "b".repeat(40)}), "useradd refuses it"),
    ] {
        user["shouldExist"] = true.into();
        let error = fails(&mut root.applying(&users(json!([user]))));
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(root.snapshot(), before);
}
