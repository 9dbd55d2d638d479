use std::collections::BTreeMap;

use super::*;

fn after(annotations: &mut BTreeMap<String, String>, transition: Transition) -> Progress {
    transition.apply(annotations);
    NodeView::read(annotations).progress()
}

fn end(assignment: &Assignment, outcome: Outcome, current: &str) -> Transition {
    Transition::End {
        assignment: assignment.clone(),
        outcome,
        current: Some(current.into()),
    }
}

#[test]
fn a_node_is_busy_from_each_assignment_until_its_own_end() {
    let node = &mut BTreeMap::new();
    assert_eq!(NodeView::read(node).progress(), Progress::Unannounced);
    let first = Assignment::to("b");
    let again = |attempt| Assignment {
        attempt: Some(attempt),
        ..first.clone()
    };
    let retry = again(Attempt::Retry("1".into()));
    let reboot = again(Attempt::Reboot("2".into()));
    let reason = || "no".to_owned();
    let assign = |a: &Assignment| Transition::Assign(Some(a.clone()));
    for (transition, progress) in [
        (Transition::Announce { current: None }, Progress::Idle),
        (assign(&first), Progress::Busy),
        (Transition::Work(Phase::Applying), Progress::Busy),
        (
            end(&first, Outcome::RolledBack { reason: reason() }, "a"),
            Progress::Failed,
        ),
        (assign(&retry), Progress::Busy),
        (end(&retry, Outcome::Done, "b"), Progress::Idle),
        (assign(&reboot), Progress::Busy),
        (
            end(&reboot, Outcome::UndoFailed { reason: reason() }, "b"),
            Progress::UndoFailed,
        ),
    ] {
        assert_eq!(after(node, transition.clone()), progress, "{transition:?}");
    }
}

#[test]
fn a_daemon_supports_what_it_announces_and_nothing_else() {
    let needed = Features::read(Some("files,units,users,kernel-arguments,later"));
    let missing = |node: &BTreeMap<_, _>| {
        let supported = NodeView::read(node).features;
        needed
            .missing_from(&supported)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let node = &mut BTreeMap::new();
    assert_eq!(missing(node), "files units users kernel-arguments later");

    Transition::Features(vec![Feature::Files, Feature::Users]).apply(node);
    let written = [(keys::FEATURES.to_owned(), "files,users".to_owned())];
    assert_eq!(*node, written.into());
    assert_eq!(missing(node), "units kernel-arguments later");

    Transition::Features(Vec::new()).apply(node);
    assert_eq!(missing(node), "files units users kernel-arguments later");

    node.insert(keys::FEATURES.into(), "latest, later,units,files".into());
    assert_eq!(missing(node), "users kernel-arguments");
}
