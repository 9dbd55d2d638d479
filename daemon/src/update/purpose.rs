//! Why an update is made.

use crate::mailbox::{Order, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Order {
        origin: Origin,
        is_reboot: bool,
    },
    /// `refit repair` found packages that have drifted.
    Repair,
    /// The node goes back to the last config that booted, and may have no network.
    Fallback,
    /// The node goes back to the last config that outlived its watch, and may have no network.
    Experiment {
        reboots: bool,
    },
}

impl From<&Order> for Purpose {
    fn from(order: &Order) -> Self {
        Self::Order {
            origin: order.origin,
            is_reboot: order.assignment.is_reboot(),
        }
    }
}

impl Purpose {
    /// Whether the node reboots, whatever the update changes.
    pub fn is_reboot(self) -> bool {
        matches!(
            self,
            Self::Order {
                is_reboot: true,
                ..
            } | Self::Fallback
                | Self::Experiment { reboots: true }
        )
    }

    pub fn is_going_back(self) -> bool {
        matches!(self, Self::Fallback | Self::Experiment { .. })
    }

    /// Whether `refitd apply` asks. It drains nothing, and writes again what has drifted.
    pub fn is_local(self) -> bool {
        matches!(
            self,
            Self::Order {
                origin: Origin::Local,
                ..
            }
        )
    }

    /// Whether a cluster asks, and so must be reachable afterwards.
    pub fn is_from_cluster(self) -> bool {
        matches!(
            self,
            Self::Order {
                origin: Origin::Cluster,
                ..
            } | Self::Repair
        )
    }
}
