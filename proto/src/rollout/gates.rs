//! What a decision asks about gates, and what it is told. The agent reads them.

use std::collections::BTreeMap;

/// What a pool's gates said when they were last read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GateReading {
    /// Why no node may go.
    pub closed: Option<String>,
    /// Why certain nodes may not go, by node.
    pub held: BTreeMap<String, String>,
    /// How many nodes may start on this reading: the budget that was spare before the
    /// gates were read. Budget that a node frees later needs a new reading.
    pub slots: usize,
}

/// A request to read a pool's gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateNeed {
    /// For [`GateReading::slots`].
    pub slots: usize,
    /// Whether a node waits only for the reading. If not, polling will do.
    pub urgent: bool,
}
