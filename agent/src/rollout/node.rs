//! What the agent knows of one node, and what it is about to write there.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use refit_proto::{
    api::NodeResult,
    node::PoolStamp,
    rollout::{Edit, Expansion, Labelling, Membership, NodeState, drain_to_run, reconcile_node},
    template::{Inputs, NodeValues},
};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    drain::{Drain, Step},
    failure::{Failure, FailureKind},
    pool::Pool,
    slim::{Facts, Labels},
};
use crate::backoff::pause_after;

/// The API server gives up on a request within a minute.
const UNCONFIRMED_TIMEOUT: Duration = Duration::from_secs(65);

#[derive(Debug, Default)]
pub struct Tracked {
    pub state: NodeState,
    pub uid: String,
    pub version: u64,
    pub labels: Labels,
    pub facts: Facts,
    /// The version at which its labels or its facts last changed.
    pub values_version: u64,
    pub membership: Membership,
    /// What the last decision wants written. The next one replaces it.
    pub decided: Option<Box<Edit>>,
    pub drain: Option<Box<Drain>>,
    /// When this agent assigned the node its present work.
    pub assigned_at: Option<Instant>,
    /// The results that its MachineConfigNode has yet to get, oldest first.
    pub results: Vec<NodeResult>,
    /// Whether the node is queued for a write of its MachineConfigNode.
    pub awaits_report: bool,
    /// Whether the latest list of Nodes had this node.
    pub listed: bool,
    write: Option<Box<Write>>,
}

/// A write that is under way, or has failed.
#[derive(Debug)]
struct Write {
    edit: Edit,
    /// The version of the Node that it applies to.
    base: u64,
    failures: u32,
    /// `None` while it is under way.
    retry_at: Option<Instant>,
    /// Since when it may have been applied without an answer saying so.
    unconfirmed_since: Option<Instant>,
}

impl Tracked {
    pub fn new(uid: String) -> Self {
        Self {
            uid,
            listed: true,
            ..Self::default()
        }
    }

    pub fn pool<'a>(&self, pools: &'a BTreeMap<String, Pool>) -> Option<&'a Pool> {
        pools.get(self.membership.pool.as_ref()?)
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Node".to_owned()),
            name: Some(self.state.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }

    pub fn values(&self, inputs: &Inputs) -> NodeValues {
        let Facts {
            address,
            arch,
            annotations,
        } = self.facts.clone();
        inputs.select(NodeValues {
            name: self.state.name.clone(),
            labels: self.labels.unpack(|_| true),
            address,
            arch,
            annotations,
        })
    }

    pub fn set_expansion(&mut self, config: &str, expansion: Expansion) {
        let mut expansions = self.state.expansions.iter_mut();
        if let Some((_, known)) = expansions.find(|(name, _)| **name == *config) {
            *known = expansion;
        }
    }

    /// Starts or ends the drain, as the node's state calls for.
    pub fn follow_drain(&mut self) {
        let wanted = drain_to_run(&self.state);
        if self.drain.as_ref().map(|drain| &drain.request) != wanted {
            self.drain = wanted.map(|request| Drain::new(request.clone()).into());
        }
    }

    /// Begins the write that the node needs now, if any, and returns it with its patch.
    pub fn begin_write(
        &mut self,
        stamp: Option<&PoolStamp>,
        labelling: Labelling,
    ) -> Option<(&Edit, Value)> {
        let now = Instant::now();
        let waits = |write: &mut Box<Write>| write.retry_at.is_some_and(|at| at <= now);
        let last = self.write.take_if(waits);
        if self.write.is_some() {
            return None;
        }
        let failures = last.as_ref().map_or(0, |write| write.failures);
        // An assignment that may have arrived holds budget. Sending it again settles
        // that, since at most one of the two can apply to this version.
        let unconfirmed = last.filter(|write| {
            let recent = write
                .unconfirmed_since
                .is_some_and(|since| now < since + UNCONFIRMED_TIMEOUT);
            let holds_budget = write.edit.assignment().is_some() || write.edit.go_back().is_some();
            recent && write.base == self.version && holds_budget
        });
        let (edit, unconfirmed_since) = match unconfirmed {
            Some(write) => (write.edit, write.unconfirmed_since),
            None => (self.next_edit(stamp, labelling), None),
        };
        self.state.sent = edit.assignment().cloned();
        self.state.sent_go_back = edit.go_back();
        if edit.is_empty() {
            self.state.write_error = None;
            return None;
        }
        let patch = edit.patch(&self.version.to_string());
        let write = Write {
            edit,
            base: self.version,
            failures,
            retry_at: None,
            unconfirmed_since,
        };
        Some((&self.write.insert(write.into()).edit, patch))
    }

    fn next_edit(&mut self, stamp: Option<&PoolStamp>, labelling: Labelling) -> Edit {
        // With no pool, nothing would show or end a drain that is blocked.
        let orphaned = stamp.is_none() && self.drain.is_some() && !self.state.view.is_going_back();
        let decided = self.decided.take().map(|edit| *edit);
        let decided = decided.or_else(|| orphaned.then(|| Edit::withdraw(&self.state)));
        let drained = self
            .drain
            .as_ref()
            .is_some_and(|drain| matches!(drain.step, Step::Done));
        let mut edit = reconcile_node(&self.state, stamp, drained && decided.is_none(), labelling);
        edit.merge(decided.unwrap_or_default());
        edit
    }

    /// Ends a write that was answered, and returns what it asked for.
    pub fn end_write(&mut self) -> Option<Edit> {
        (self.state.sent, self.state.sent_go_back) = (None, None);
        self.state.write_error = None;
        self.write.take().map(|write| write.edit)
    }

    /// Ends a write that failed, and returns when to try again.
    pub fn fail_write(&mut self, failure: Failure) -> Option<Instant> {
        let (write, now) = (self.write.as_mut()?, Instant::now());
        if failure.kind == FailureKind::Unknown {
            write.unconfirmed_since.get_or_insert(now);
        }
        if write.unconfirmed_since.is_none() {
            (self.state.sent, self.state.sent_go_back) = (None, None);
        }
        self.state.write_error = Some(failure.message);
        write.failures += 1;
        write.retry_at = Some(now + pause_after(write.failures));
        write.retry_at
    }
}
