//! The messages of released versions. Never change a fixture: add another.

use std::{fs, path::Path};

use refit_proto::{
    config::{Entry, NodeConfig},
    node::{Outcome, Phase},
};
use serde_json::{Value, json};

use super::*;

fn fixture(name: &str) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    serde_json::from_slice(&fs::read(path.join(name)).unwrap()).unwrap()
}

fn request(value: Value) -> Request {
    serde_json::from_value(value).unwrap()
}

#[test]
fn a_report_is_read_and_written_as_every_release_does() {
    let stored = fixture("messages-1/report.json");
    let report: Report = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(report.activity.as_ref().unwrap().1, Phase::Verifying);
    let outcome = &report.last.as_ref().unwrap().outcome;
    assert!(matches!(outcome, Outcome::RolledBack { .. }));
    assert_eq!(json!(report), stored);
}

#[test]
fn a_request_with_digests_is_read_and_written_as_it_was() {
    let stored = fixture("messages-2/request.json");
    let read = request(stored.clone());
    assert!(matches!(
        read.order.as_ref().unwrap().target,
        Target::Resolved(_)
    ));
    assert_eq!(json!(read), stored);
}

#[test]
fn an_earlier_guard_is_sent_only_what_its_own_release_wrote() {
    let sent = request(fixture("messages-2/request.json")).without_config();
    assert_eq!(json!(sent), fixture("messages-1/request-current.json"));
}

#[test]
fn a_request_that_an_earlier_release_left_keeps_its_order_and_begins_nothing() {
    let read = request(fixture("messages-1/request.json"));
    assert_eq!(json!(read), fixture("messages-1/request-current.json"));
}

#[test]
fn a_guard_refuses_a_config_with_anything_that_it_does_not_know() {
    for pointer in [
        "",
        "/config",
        "/config/paths/~1etc~1motd",
        "/config/paths/~1etc~1motd/owner",
        "/config/units/a.service",
        "/config/users/ada",
    ] {
        let mut stored = fixture("messages-2/request.json");
        let object = stored["order"]["target"]["resolved"].pointer_mut(pointer);
        object.unwrap()["later"] = json!(true);
        let order = request(stored).order.unwrap();
        assert!(matches!(order.target, Target::Unusable(_)), "{pointer}");
        assert_eq!(order.assignment.config, "second");
    }
}

#[test]
fn contents_travel_beside_the_request_and_go_with_it() {
    let root = tempfile::tempdir().unwrap();
    let mailbox = Mailbox::open(root.path()).unwrap();
    let contents = || {
        let files = fs::read_dir(mailbox.0.join(CONTENTS)).unwrap();
        files
            .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
            .collect::<Vec<_>>()
    };
    let mut sent = request(fixture("messages-2/request.json"));
    for text in ["one text", "another"] {
        let mut config = NodeConfig::default();
        let entry = Entry::plain_file(text);
        config.paths.insert("/etc/motd".parse().unwrap(), entry);
        sent.order.as_mut().unwrap().target =
            Target::Resolved(Resolved::of(config, Default::default(), |_| None).unwrap());
        mailbox.write_request(&sent).unwrap();
        // As when `refitd run` stops: what was read is written again.
        mailbox.write_request(&mailbox.request().unwrap()).unwrap();
        assert_eq!(contents(), [text]);
    }
    mailbox.write_request(&Request::default()).unwrap();
    assert_eq!(contents(), [""; 0]);
}
