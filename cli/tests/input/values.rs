//! Templates, references to Secrets and accounts, as `validate` and `render` read them.

use refit_proto::config::{Entry, Source};

use crate::{HEAD, Repository, assert_refused, assert_says, ignition, machine_config};

#[test]
fn a_mistake_in_a_template_has_its_own_line_of_the_file() {
    let manifest = format!(
        "{HEAD}
kind: MachineConfig
metadata: {{name: a, labels: {{machineconfiguration.openshift.io/role: worker}}}}
spec:
  files:
    - path: /etc/a
      template: |

        a
        {{{{ node.nmae }}}}
    - {{path: /etc/hosts, block: a, template: \"\\n{{% if %}}\"}}
  units:
    - name: a.service
      template: |
        [Service]
        {{% for a in range(9999) %}}{{% for b in range(9999) %}}{{% endfor %}}{{% endfor %}}
"
    );
    let problems = Repository::with(manifest).problems();
    let lines: Vec<_> = problems
        .iter()
        .map(|problem| problem["line"].as_u64().unwrap())
        .collect();
    assert_eq!(lines, [10, 11, 16], "{problems:#?}");
    assert_says(
        &problems[0].to_string(),
        &["a.yaml", "spec.files[0].template", "did you mean name?"],
    );
    assert_says(&problems[2].to_string(), &["a.service", "500000 steps"]);
}

#[test]
fn entries_that_cannot_work_are_refused() {
    let file =
        |members: &str| machine_config("a", &format!("files: [{{path: /etc/a, {members}}}]"));
    let passwd = |section: &str| ignition("b", &format!("passwd: {{{section}}}"));
    let user = |members: &str| passwd(&format!("users: [{{name: a, {members}}}]"));
    let block = machine_config("b", "files: [{path: /etc/a, block: a, text: b}]");
    let other = ignition(
        "c",
        "passwd: {users: [{name: b, shouldExist: true, uid: 700}]}",
    );
    #[rustfmt::skip]
    let cases = [
        (file("text: a, template: b"), "exactly one"),
        (file("secret: token"), "expected a mapping"),
        (file("secret: {name: a}"), "key is missing"),
        (file("secret: {name: default/a, key: b}"), "without the namespace"),
        (file("secret: {name: a, key: b, namespace: c}"), "only in refit-system"),
        (file("secret: {name: a, key: b, version: c}"), "only a rendered config"),
        (file("secret: {name: a, key: b}, block: c"), "others could read the secret"),
        (file("template: a") + &block, "is a template or a secret"),
        (file("template: a.conf.j2"), "the name of a file"),
        (user("shouldExist: true, groups: [ops], append: true"), "it leaves the others"),
        (user("shouldExist: true, create_home: false"), "unless you write `noCreateHome: true`"),
        (user("shell: /bin/sh"), "add `shouldExist: true`"),
        (user("shouldExist: false"), "only the accounts and groups that it has created"),
        (user("shouldExist: true, gecos: \"a\\nroot::0:0::/:\""), "a colon or a line break"),
        (user("shouldExist: true, homeDir: home/a"), "is not absolute"),
        (user("shouldExist: true, groups: \"adm,sudo\""), "expected a list"),
        (user("shouldExist: true, uid: 700") + &other, "b has the uid 700, which MachineConfig/b gives to a"),
        (passwd("groups: [{name: a}]"), "add `shouldExist: true`"),
    ];
    for (manifests, words) in cases {
        assert_refused(
            &Repository::with(manifests).refit("render -f a.yaml"),
            &[words],
        );
    }
}

#[test]
fn a_secret_is_private_whatever_was_at_its_path_and_braces_elsewhere_are_text() {
    let earlier = "files: [{path: /etc/a, text: a, mode: '0644'}, {path: /etc/b, text: '{{ b }}'}]";
    let later = "files: [{path: /etc/a, secret: {name: s, key: k}}]";
    let repository = Repository::with(machine_config("a", earlier) + &machine_config("b", later));
    let (_, config) = repository.render("-f a.yaml");
    let is_private = matches!(
        config.paths["/etc/a"],
        Entry::Unresolved {
            source: Source::Secret(_),
            mode: 0o600,
            ..
        }
    );
    assert!(is_private, "{config:?}");
    assert_eq!(config.file("/etc/b"), Some(&b"{{ b }}"[..]));
}

#[test]
fn a_secret_that_others_could_read_or_that_refit_cannot_draws_a_warning() {
    let config = machine_config(
        "a",
        "files: [{path: /etc/a, mode: '0644', secret: {name: s, key: k}}]",
    );
    let secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: default}}\n";
    let output = Repository::with(config + secret).refit("validate --strict -f a.yaml");
    assert_refused(
        &output,
        &[
            "every user of the node can read",
            "no Secret in the namespace default",
        ],
    );
}

#[test]
fn a_value_that_yaml_drops_and_a_path_with_braces_draw_warnings() {
    let config = machine_config("a", "files: [{path: '/etc/{{ node.name }}', template: a}]");
    let secret = "---\napiVersion: v1\nkind: Secret\nstringData:\n  token: !HIDDEN\n";
    let output = Repository::with(config + secret).refit("validate --strict -f a.yaml");
    assert_refused(
        &output,
        &["a path is not expanded", "begins with ! as a tag"],
    );
}

#[test]
fn what_is_rendered_renders_to_the_same_name_again() {
    let spec = "files: [{path: /etc/a, template: '{{ node.name }}', user: a}, \
        {path: /etc/b, secret: {name: s, key: k}}, {path: /etc/hosts, block: a, template: '{{ node.address }}'}], \
        units: [{name: a.service, template: '{{ node.arch }}'}], \
        config: {ignition: {version: 3.2.0}, passwd: {groups: [{name: g, gid: 9, shouldExist: true}], \
        users: [{name: a, shouldExist: true, system: true, groups: [g], shell: /bin/sh}]}}";
    let repository = Repository::with(machine_config("a", spec));
    let first = repository.render("-f a.yaml");
    repository.write("rendered.yaml", repository.refit("render -f a.yaml").stdout);
    assert_eq!(repository.render("-f rendered.yaml"), first);

    for (from, to) in [
        ("template: '{{ node.name", "text: '{{ node.name"),
        ("key: k", "key: l"),
        ("gid: 9", "gid: 8"),
        ("[g]", "[]"),
    ] {
        repository.write("b.yaml", machine_config("a", &spec.replace(from, to)));
        assert_ne!(repository.render("-f b.yaml").0, first.0, "{to}");
    }
}
