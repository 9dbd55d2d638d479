use serde_json::json;

use super::*;

fn node() -> NodeValues {
    let values = json!({
        "name": "n1",
        "address": "192.0.2.7",
        "labels": {"example.com/rack": "r7", "cpus": "4", "empty": "", "kubernetes.io/arch": "arm64"},
        "annotations": {"lines": "a\nb", "share": "50%", "quote": "a\" b", "refit/pool": "worker/1"},
    });
    serde_json::from_value(values).unwrap()
}

fn compiled(source: &str, in_unit: bool) -> Result<Templates, Error> {
    let mut templates = Templates::default();
    let added = templates.add("t".into(), in_unit, source);
    added.map_err(|fault| fault.at("t")).map(|()| templates)
}

fn expand(source: &str, in_unit: bool) -> Result<String, String> {
    let outputs = compiled(source, in_unit).and_then(|templates| templates.expand(node()));
    outputs
        .map(|all| all.concat())
        .map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(cases: &[(&str, &str)], in_unit: bool) {
    let wrong = cases.iter().filter_map(|(source, words)| {
        let result = expand(source, in_unit).map(|output| truncate(&output, 80));
        let is_right = result.as_ref().is_err_and(|error| error.contains(words));
        (!is_right).then(|| format!("{source:.80}: {result:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_usual_jinja_works() {
    #[rustfmt::skip]
    let cases = [
        ("{{ node.name }} {{ node.address }} {{ node.arch }}\n", "n1 192.0.2.7 arm64\n"),
        (r#"{{ node.labels["example.com/rack"] | upper }}{{ node["labels"].empty }}"#, "R7"),
        (r#"{{ node.labels.zone | default("a") }} {{ node.labels.empty | d("b", true) }}"#, "a b"),
        (r#"{% if "zone" in node.labels %}{{ node.labels.zone }}{% else %}none{% endif %}"#, "none"),
        ("{% if node.labels.zone is defined %}a{% endif %}{{ 'b' if false }}", ""),
        ("{{ node.labels.cpus | int * 2 + 1 }} {{ '=' * 3 }}", "9 ==="),
        ("{% set parts = node.address | split('.') %}{{ parts[:3] | join('.') ~ '.1' }}", "192.0.2.1"),
        ("{% for i in range(node.labels.cpus | int) %}{{ i * 2 }}{{ ',' if not loop.last }}{% endfor %}", "0,2,4,6"),
        ("{% for k, v in node.annotations | items if k is startingwith('s') %}{{ k }}={{ v }}{% endfor %}", "share=50%"),
        ("{{ node.annotations | list | join(' ') }}", "lines quote share"),
        ("{{ {'r7': 'a', 'r8': 'b'}[node.labels['example.com/rack']] }}", "a"),
        ("{{ node.annotations.quote | tojson }} <{{ node.annotations.quote }}>", r#""a\" b" <a" b>"#),
        ("{{ 'a\nb' | indent(2) }} {{ [2, 1] | sort(reverse=true) | first }}", "a\n  b 2"),
        ("{% for k, v in node.labels | dictsort %}{{ loop.index ~ k[0] ~ ' ' }}{% endfor %}{{ {'a': 'b'}.a ~ 'c' }}", "1c 2e 3e 4k bc"),
        ("{% for a in ['x', 'y'] %}{{ a ~ loop.index * 2 }}{% endfor %}", "x2y4"),
        ("{% for it in ['false', 'No', '', 'true', '1'] %}{{ 'y' if it | bool else 'n' }}{% endfor %}", "nnnyy"),
        ("{% if 2 < node.labels.cpus | int < 10 %}small{% endif %}", "small"),
        ("a:\n{%- if true %}\n  b: 1\n{%- endif %}\n", "a:\n  b: 1\n"),
        ("{% raw %}{{ $labels.a }}{% endraw %}{# none #}", "{{ $labels.a }}"),
        // The bound on sizes rests on this: no variable outlives a round of its loop.
        ("{% set a = 'x' %}{% for i in range(3) %}{% set a = a ~ a %}{{ a }}{% endfor %}", "xxxxxx"),
    ];
    for (source, expected) in cases {
        assert_eq!(expand(source, false).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn a_missing_value_never_becomes_a_blank() {
    let missing = "the node has no label zone";
    let uses = [
        "{{ X }}",
        "{{ X | upper }}",
        "{{ X | int }}",
        "{{ X ~ 'a' }}",
        "{{ [X] }}",
        "{{ [X, 'a'] | join(',') }}",
        "{{ {'a': X} | tojson }}",
        "{{ 'a' | replace('a', X) }}",
        "{{ X[:2] }}",
        "{% if X == 'a' %}{% endif %}",
        "{% if X %}{% endif %}",
        "{% for it in [X] %}{{ it }}{% endfor %}",
        "{% set a = X %}\n{{ a }}",
    ];
    let uses = uses.map(|source| source.replace('X', "node.labels.zone"));
    assert_refused(&uses.each_ref().map(|source| (&**source, missing)), false);
    assert_refused(
        &[(
            "a\n\n{{ node.annotations.b }}",
            "t, line 3: the node has no annotation b",
        )],
        false,
    );
}

#[test]
fn a_value_that_does_not_convert_is_named() {
    let cases = [
        ("{{ node.name | int }}", "`| int` cannot take \"n1\""),
        ("{{ node.name | bool }}", "neither true nor false"),
    ];
    assert_refused(&cases, false);
}

#[test]
fn a_value_cannot_break_out_of_its_line_or_into_a_units_syntax() {
    let breaks = "the annotation lines has a line break";
    let cases = [
        ("{{ node.annotations.lines }}", breaks),
        ("{{ node.annotations.lines | default('a') }}", breaks),
        ("{{ node.annotations | tojson }}", breaks),
        (
            "{% for k, v in node.annotations | items %}{{ v }}{% endfor %}",
            breaks,
        ),
    ];
    assert_refused(&cases, false);
    assert_refused(
        &[(
            "{{ node.annotations.quote }}",
            "a unit would read as syntax",
        )],
        true,
    );
    assert_eq!(
        expand("%n {{ node.annotations.share }}", true).unwrap(),
        "%n 50%%"
    );
}

#[test]
fn mistakes_are_found_without_a_node() {
    #[rustfmt::skip]
    let cases = [
        ("a\n{{ node.name }", "line 2: invalid syntax"),
        ("\n\n{% if false %}{{ node.lables.a }}{% endif %}", "line 3: unknown name node.lables; did you mean labels?"),
        ("{{ inventory_hostname }}", "unknown name inventory_hostname; use node.name"),
        ("{% set a = [node.labels.zone] %}{{ a ~ '' }}", "`~` takes no list"),
        ("{{ node }}", "node is not a value"),
        ("{{ node.name | uper }}", "unknown filter uper; did you mean upper?"),
        ("{{ node.name is match('a') }}", "unknown test match"),
        ("{{ node.labels.get('a') }}", "there are no methods"),
        ("{{ lookup('env', 'HOME') }}", "the only function is `range`"),
        ("{% include '/etc/shadow' %}", "unknown statement include"),
        ("{% set a %}b{% endset %}", "this tag is not supported"),
        ("{{ node.annotations['refit/pool'] }}", "the updates would never end"),
        ("{{ node.labels.cpus | default(0) > 10 }}", "add `| int` or `| bool`"),
        ("{{ 2 < node.labels.cpus < 10 }}", "add `| int` or `| bool`"),
        ("{{ node.labels.gpu == true }}", "add `| int` or `| bool`"),
        ("{{ node.labels.cpus * node.labels.cpus }}", "add `| int` to each"),
    ];
    for (source, _) in cases {
        assert!(compiled(source, false).is_err(), "{source}");
    }
    assert_refused(&cases, false);
}

#[test]
fn no_template_takes_unbounded_time_memory_or_stack() {
    let doubling = format!("{{% set a = 'x' %}}{}", "{% set a = a ~ a %}".repeat(60));
    let nesting = format!("{{% set a = [1] %}}{}", "{% set a = [a, a] %}".repeat(60));
    let growing = format!(
        "{{{{ 'aaaaaaaa'{} }}}}",
        " | replace('a', 'aaaaaaaa')".repeat(20)
    );
    let chain = format!("{{{{ 1{} }}}}", " + 1".repeat(50_000));
    let brackets = format!("{{{{ {} }}}}", "(".repeat(50_000));
    let branches = format!(
        "{{% if false %}}{}{{% endif %}}",
        "{% elif false %}".repeat(50_000)
    );
    let tags = "{% if true %}".repeat(50_000);
    #[rustfmt::skip]
    let cases = [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "500000 steps"),
        ("{% for a in range(99999) %}more than ten bytes{% endfor %}", "1 MiB"),
        ("{% for a in range(999999999) %}{% endfor %}", "too many elements"),
        ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "not supported"),
        ("{{ 'x' * 99999999 }}", "1 MiB"),
        ("{{ [1] * 999999999999 == [1] * 999999999999 }}", "1 MiB"),
        ("{{ 'a\nb' | indent(999999999999) }}", "steps"),
        ("{{ [[1]] | tojson(indent=999999999999) }}", "steps"),
        ("{% for a in range(99999) %}{{ range(999) | sort | length }}{% endfor %}", "steps"),
        ("{% set a = 'a' * 500000 %}{% for i in range(50000) %}{{ a[499999] == 'b' or '' }}{% endfor %}", "steps"),
        (&format!("{{% set a = [] %}}{}{{{{ a }}}}", "{% set a = a + a %}".repeat(50)), "1 MiB"),
        (&format!("{{% set a = [] %}}{}{{{{ a }}}}", "{% set a = [a] %}".repeat(9000)), "built on one another"),
        (&format!("{{% set a = [] %}}{}{{{{ a }}}}", "{% set a = a[:] %}".repeat(20_000)), "built on one another"),
        (&"{% set a = 'a' * 1000000 %}".repeat(600), "steps"),
        (&doubling, "1 MiB"),
        (&nesting, "1 MiB"),
        (&growing, "32 KiB"),
        (&chain, "limit of 100"),
        (&brackets, "limit of 100"),
        (&branches, "limit of 100"),
        (&tags, "recursion"),
    ];
    assert_refused(&cases, false);
}

#[test]
fn only_a_change_of_the_output_changes_the_hash() {
    let templates = compiled("{{ node.labels.cpus | int > 2 }}", false).unwrap();
    let with = |key: &str, value: &str| {
        let mut node = node();
        node.labels.insert(key.into(), value.into());
        templates.fingerprint(node).unwrap()
    };
    let first = with("other", "a");
    assert_eq!(first.values, r#"{"name":"n1","labels":{"cpus":"4"}}"#);
    assert_eq!(with("cpus", "8").hash, first.hash);
    assert_ne!(with("cpus", "1").hash, first.hash);
}
