//! The history of a pool's changes, the choice of what to undo, and the withdrawn software.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    api::{
        ChangeResult, MachineConfigPool, MachineConfigPoolHistory, PoolConfiguration, Revision,
        SourceAction, Withdrawn, WithdrawnEntry,
    },
    rollout::{
        commands::Refusal,
        history::{self, Observation, Revisions},
        undo::undo,
        withdrawal::{Software, Succession, withdrawn},
    },
};

struct Recorder {
    pool: MachineConfigPool,
    history: MachineConfigPoolHistory,
    sources: Revisions,
    now: Timestamp,
}

impl Recorder {
    fn new() -> Self {
        let mut pool = MachineConfigPool::new("worker", Default::default());
        pool.spec.configuration.name = "first".into();
        Self {
            pool,
            history: MachineConfigPoolHistory::new("worker", Default::default()),
            sources: Revisions::new(),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    fn change(&mut self, source: &str, revision: &str, result: ChangeResult) {
        self.sources
            .insert(source.parse().unwrap(), Revision(revision.into()));
        self.now += SignedDuration::from_hours(1);
        let target = self.now.to_string();
        let seen = Observation {
            pool: &self.pool,
            sources: self.sources.clone(),
            holds: &[],
            rendered: Ok(&target),
            last_write: &|_| None,
            now: self.now,
        };
        self.history.spec = history::record(Some(&self.history.spec), seen);
        let changes = self.history.spec.changes.iter_mut();
        changes
            .filter(|change| change.target == target)
            .for_each(|change| change.result = result);
    }

    /// The source that an undo would hold, and the revision that the pool would get.
    fn undone(&self) -> Result<Value, Refusal> {
        let hold = undo(&self.pool, Some(&self.history), None, None)?
            .hold
            .unwrap();
        Ok(json!([hold.source, hold.to]))
    }
}

#[test]
fn a_year_of_rotations_pushes_out_no_other_change() {
    let mut recorder = Recorder::new();
    recorder.change("mc/a", "1-1", ChangeResult::Completed);
    for version in ["key=1", "key=2"] {
        recorder.change("secret/rare", version, ChangeResult::Completed);
    }
    for day in 0..365 {
        recorder.change(
            "secret/daily",
            &format!("key={day}"),
            ChangeResult::Completed,
        );
    }
    let changes = &recorder.history.spec.changes;
    let oldest: Vec<_> = changes[10..]
        .iter()
        .map(|change| (&*change.source.name, change.action))
        .collect();
    assert_eq!(
        oldest,
        [("rare", SourceAction::Rotated), ("a", SourceAction::Added)]
    );
}

#[test]
fn changes_and_revisions_are_bounded_in_number_and_size() {
    let mut recorder = Recorder::new();
    for round in 0..300 {
        let source = format!("mc/large-{}", round % 20);
        recorder.change(
            &source,
            &format!("{round}-{}", 1 << 20),
            ChangeResult::Completed,
        );
    }
    let changes = &recorder.history.spec.changes;
    assert_eq!(
        (changes.len(), history::kept_revisions(changes).len()),
        (200, 16)
    );
    let oldest = "mc/large-0".parse().unwrap();
    let refused = undo(&recorder.pool, Some(&recorder.history), Some(&oldest), None);
    assert_eq!(refused, Err(Refusal::RevisionGone(oldest.to_string())));
}

#[test]
fn an_undo_passes_over_changes_with_no_effect_and_revisions_that_only_failed() {
    let mut recorder = Recorder::new();
    recorder.change("mc/a", "good-1", ChangeResult::Completed);
    recorder.change("mc/a", "bad-1", ChangeResult::Failed);
    recorder.change("mc/a", "worse-1", ChangeResult::Failed);
    recorder.change("mc/empty", "1-1", ChangeResult::NoEffect);
    assert_eq!(recorder.undone(), Ok(json!(["MachineConfig/a", "good-1"])));
    recorder.change("mc/a", "mended-1", ChangeResult::Completed);
    assert_eq!(recorder.undone(), Ok(json!(["MachineConfig/a", "good-1"])));
}

#[test]
fn dropped_software_is_withdrawn_only_if_it_was_undone_or_never_reached_the_pool() {
    let software = |entry: &Value| {
        let config = json!({"packages": {"a": entry}});
        Software::of(&serde_json::from_value(config).unwrap())
    };
    let [one, two] =
        ["1", "2"].map(|version| software(&json!({"version": version, "absent": false})));
    let (absent, none) = (software(&json!({"absent": true})), Software::default());
    let pool = MachineConfigPool::new("worker", Default::default());
    for (previous, next, completed, undone, is_listed) in [
        (&two, &none, Some(&two), &none, false),
        (&two, &none, Some(&two), &two, true),
        (&two, &none, Some(&one), &none, true),
        (&two, &none, Some(&none), &none, true),
        (&two, &none, None, &none, false),
        (&two, &one, Some(&one), &two, true),
        (&two, &one, Some(&one), &none, false),
        (&absent, &none, Some(&absent), &none, false),
        (&absent, &none, Some(&one), &none, true),
    ] {
        let configs = Succession {
            previous,
            next,
            completed,
            undone,
        };
        let listed = withdrawn(&pool, &configs).has_package("a");
        assert_eq!(
            listed, is_listed,
            "{previous:?} {next:?} {completed:?} {undone:?}"
        );
    }
}

#[test]
fn the_list_is_carried_until_the_pool_has_completed_it() {
    let mut pool = MachineConfigPool::new("worker", Default::default());
    let good = PoolConfiguration::new("good", ["source"]);
    let list = Withdrawn {
        packages: [WithdrawnEntry::new("a", "2")].into(),
        ..Withdrawn::default()
    };
    pool.spec.configuration = PoolConfiguration {
        withdrawn: list.clone(),
        ..good.clone()
    };
    pool.status.get_or_insert_default().configuration = good;
    let none = Software::default();
    let named = json!({"packages": {"a": {"version": "2", "absent": false}}});
    let named = Software::of(&serde_json::from_value(named).unwrap());
    let to = |next| Succession {
        previous: &none,
        next,
        completed: None,
        undone: &none,
    };
    assert_eq!(withdrawn(&pool, &to(&none)), list);
    assert!(withdrawn(&pool, &to(&named)).is_empty());
    let status = pool.status.get_or_insert_default();
    (status.configuration, status.machine_count) = (pool.spec.configuration.unpacked(), 1);
    assert_eq!(withdrawn(&pool, &to(&none)), list, "a paused node lags");
    pool.status.get_or_insert_default().updated_machine_count = 1;
    assert!(withdrawn(&pool, &to(&none)).is_empty());
}

#[test]
fn a_new_node_never_gets_a_config_that_was_undone() {
    use crate::{hold::UNDO, hold::last_good};
    let mut pool = MachineConfigPool::new("worker", Default::default());
    pool.spec.configuration.name = "restored".into();
    assert_eq!(last_good(&pool, "harmful"), Some("harmful"));
    pool.metadata.annotations = Some([(UNDO.to_owned(), "harmful/restored".to_owned())].into());
    assert_eq!(last_good(&pool, "harmful"), Some("restored"));
    pool.spec.configuration.name = "untried".into();
    assert_eq!(last_good(&pool, "harmful"), None);
}
