//! What the agent keeps for one pool between decisions.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use refit_proto::{
    api::{MachineConfigPool, MachineConfigPoolStatus, names, pool_condition},
    node::PoolStamp,
    rollout::{GateNeed, GateReading, Labelling, NodeState, commands, is_silent},
};
use tokio::time::Instant;

use crate::{backoff::pause_after, cache};

/// How many pools are written at once. A large one takes some megabytes meanwhile.
pub const CONCURRENCY: usize = 2;
/// A change of counts alone is written no more often than this.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// How often a closed gate is read.
const GATE_INTERVAL: Duration = Duration::from_secs(2);
/// An older reading lets no node through.
const GATE_VALIDITY: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Pool {
    /// The newest copy, from the cache or from a write.
    pub object: Arc<MachineConfigPool>,
    pub stamp: PoolStamp,
    /// From the last decision.
    pub status: MachineConfigPoolStatus,
    /// How long a node has lately taken.
    pub pace: Option<Duration>,
    gates: Option<(Instant, GateReading)>,
    reading_gates: bool,
    writing: bool,
    written_at: Option<Instant>,
    failures: u32,
}

/// What to do now, or else when to ask again.
pub enum Next<T> {
    Now(T),
    At(Instant),
    Nothing,
}

#[derive(Debug)]
pub enum PoolWrite {
    /// The pool, with its new status.
    Status(MachineConfigPool),
    EndCommands(MachineConfigPool, Vec<&'static str>),
}

impl Pool {
    pub fn new(object: Arc<MachineConfigPool>, stamp: PoolStamp) -> Self {
        Self {
            status: object.status.clone().unwrap_or_default(),
            object,
            stamp,
            pace: None,
            gates: None,
            reading_gates: false,
            writing: false,
            written_at: None,
            failures: 0,
        }
    }

    /// Records a copy of the pool, unless it is an older one.
    pub fn observe(&mut self, object: &Arc<MachineConfigPool>) {
        if cache::version(&object.metadata) <= cache::version(&self.object.metadata) {
            return;
        }
        if object.spec.rollout.gates != self.object.spec.rollout.gates {
            self.gates = None;
        }
        if object.target() != self.object.target() {
            self.pace = None;
        }
        self.object = object.clone();
    }

    pub fn labelling(&self, node: &NodeState) -> Labelling {
        Labelling {
            leaves_load_balancers: self.object.spec.rollout.drain.load_balancer_delay.is_some(),
            silent: is_silent(&self.object, &self.status, node, Timestamp::now()),
        }
    }

    pub fn note_pace(&mut self, taken: Duration) {
        self.pace = Some(self.pace.map_or(taken, |pace| (pace * 3 + taken) / 4));
    }

    pub fn gates(&self) -> Option<&GateReading> {
        self.gates.as_ref().map(|(_, reading)| reading)
    }

    pub fn expire_gates(&mut self) {
        if let Some((at, reading)) = &mut self.gates
            && at.elapsed() > GATE_VALIDITY
        {
            reading.slots = 0;
        }
    }

    /// Notes that a node was let through.
    pub fn pass_gates(&mut self) {
        if let Some((_, reading)) = &mut self.gates {
            reading.slots = reading.slots.saturating_sub(1);
        }
    }

    /// Begins a reading, for so many slots.
    pub fn begin_reading(&mut self, need: Option<GateNeed>) -> Next<usize> {
        let Some(need) = need.filter(|_| !self.reading_gates) else {
            return Next::Nothing;
        };
        match self.gates.as_ref().map(|(at, _)| *at + GATE_INTERVAL) {
            Some(due) if !need.urgent && Instant::now() < due => Next::At(due),
            _ => {
                self.reading_gates = true;
                Next::Now(need.slots)
            }
        }
    }

    /// Records a reading of the gates that `asked` had.
    pub fn end_reading(&mut self, asked: &MachineConfigPool, reading: GateReading) {
        self.reading_gates = false;
        if asked.spec.rollout.gates == self.object.spec.rollout.gates {
            self.gates = Some((Instant::now(), reading));
        }
    }

    /// Begins the write that brings the pool in line with the last decision.
    pub fn begin_write(&mut self, ended: Vec<&'static str>) -> Next<PoolWrite> {
        let stored = self.object.status.as_ref();
        let differs = stored != Some(&self.status);
        if self.writing || !differs && ended.is_empty() {
            return Next::Nothing;
        }
        let pause = match stored {
            _ if self.failures > 0 => pause_after(self.failures),
            Some(stored) if ended.is_empty() && is_progress_only(stored, &self.status) => {
                STATUS_INTERVAL
            }
            _ => Duration::ZERO,
        };
        let due = self.written_at.map(|at| at + pause);
        if let Some(due) = due.filter(|due| Instant::now() < *due) {
            return Next::At(due);
        }
        self.writing = true;
        let mut object = MachineConfigPool::clone(&self.object);
        object.status = Some(self.status.clone());
        Next::Now(if differs {
            PoolWrite::Status(object)
        } else {
            PoolWrite::EndCommands(object, ended)
        })
    }

    pub fn end_write(&mut self, written: Option<MachineConfigPool>) {
        self.writing = false;
        self.written_at = Some(Instant::now());
        self.failures = if written.is_some() {
            0
        } else {
            self.failures + 1
        };
        if let Some(written) = written {
            self.observe(&written.into());
        }
    }
}

/// Whether nothing changed that a person waits for, or that a new leader must know.
fn is_progress_only(old: &MachineConfigPoolStatus, new: &MachineConfigPoolStatus) -> bool {
    let verdicts = |status: &MachineConfigPoolStatus| -> Vec<_> {
        let lasting = status
            .conditions
            .iter()
            .filter(|c| c.kind != pool_condition::WAITING);
        lasting.map(|condition| condition.status).collect()
    };
    old.observed_generation == new.observed_generation
        && old.history == new.history
        && old.failed_target == new.failed_target
        && old.rollout.observed_retry == new.rollout.observed_retry
        && old.rollout.lost_nodes == new.rollout.lost_nodes
        && old.rollout.outages == new.rollout.outages
        && old.rollout.wave == new.rollout.wave
        && verdicts(old) == verdicts(new)
}

impl PoolWrite {
    /// Fails with a conflict if the pool has changed.
    pub async fn send(self, client: Client) -> kube::Result<MachineConfigPool> {
        let api = Api::<MachineConfigPool>::all(client);
        let written = match self {
            Self::Status(mut pool) => {
                // The spec goes without its sources. The server ignores it here.
                if let Some(status) = &mut pool.status {
                    cache::pack::unpack_status(status);
                }
                let params = PostParams {
                    field_manager: Some(names::AGENT.to_owned()),
                    ..PostParams::default()
                };
                api.replace_status(pool.name(), &params, &pool).await
            }
            Self::EndCommands(pool, ended) => {
                let params = PatchParams::apply(names::AGENT);
                api.patch(
                    pool.name(),
                    &params,
                    &Patch::Merge(commands::end(&pool, &ended)),
                )
                .await
            }
        };
        written.map(|mut pool| {
            cache::pack::pool(&mut pool);
            pool
        })
    }
}
