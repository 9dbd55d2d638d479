//! The names of the annotations, and who writes each.

/// An annotation, for the reference and the admission policy.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub meaning: &'static str,
}

/// The cluster autoscaler removes no node on which this is `true`.
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// Karpenter neither consolidates nor replaces a node on which this is `true`.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// Kubernetes takes a node with this label out of external load balancers.
pub const EXCLUDE_FROM_LOAD_BALANCERS_LABEL: &str =
    "node.kubernetes.io/exclude-from-external-load-balancers";
/// Medik8s does not fence a node on which this label is `true`.
pub const EXCLUDE_FROM_REMEDIATION_LABEL: &str = "remediation.medik8s.io/exclude-from-remediation";

macro_rules! keys {
    ($(#[$doc:meta])* $list:ident { $($key:ident = $name:literal, $meaning:literal;)* }) => {
        $(#[doc = $meaning] pub const $key: &str = $name;)*
        $(#[$doc])*
        pub const $list: &[Key] = &[$(Key { name: $name, meaning: $meaning }),*];
    };
}

keys!(
    /// What only the agent writes.
    AGENT {
        DESIRED_CONFIG = "machineconfiguration.openshift.io/desiredConfig",
            "The rendered config that the node is to run.";
        DESIRED_TEMPLATE_HASH = "refit/desired-template-hash",
            "If that config has templates: a hash of their output on this node.";
        TEMPLATE_VALUES = "refit/template-values",
            "The values that gave that output, as JSON.";
        LAST_APPLIED_DRAIN = "machineconfiguration.openshift.io/lastAppliedDrain",
            "The last `desiredDrain` that was carried out.";
        POOL = "refit/pool",
            "`POOL/HASH`: the node's pool, and a hash of the policy that applies to it.";
        ATTEMPT = "refit/attempt",
            "`retry-TOKEN` or `reboot-TOKEN`: act again on the same `desiredConfig`.";
        CORDONED = "refit/cordoned",
            "Present while the node's cordon is Refit's own.";
        PROTECTED = "refit/protected",
            "Present while the node's mark against scale-down is Refit's own.";
        PROTECTED_FROM_KARPENTER = "refit/protected-from-karpenter",
            "Present while the node's `karpenter.sh/do-not-disrupt` is Refit's own.";
        REBOOTED = "refit/rebooted",
            "The token of the last `refit reboot` that the node was assigned.";
        WAS_UNAVAILABLE = "refit/cure",
            "Present if the node was already out when it got its assignment, and so is no canary. `Condition` or `Failure` says why it was out.";
        FIRST = "refit/first",
            "Present if the node got its assignment as the first of a rollout, and so makes every check.";
        GO_BACK = "refit/go-back",
            "`Experiment` or `Follow`: the node may go back from a config that it suspects in its watch.";
        EXCLUDED_FROM_LOAD_BALANCERS = "refit/excluded-from-load-balancers",
            "Present while the node's label against load balancers is Refit's own.";
        EXCLUDED_FROM_REMEDIATION = "refit/excluded-from-remediation",
            "Present while the node's label against fencing is Refit's own.";
    }
);

keys!(
    /// What only the daemon writes.
    DAEMON {
        CURRENT_CONFIG = "machineconfiguration.openshift.io/currentConfig",
            "The rendered config that the node runs. Absent on the empty config.";
        CURRENT_TEMPLATE_HASH = "refit/current-template-hash",
            "The hash that the node was given with that config. `first-boot` while it lacks the config's templates, secrets, downloads and packages. In `desiredDrain` and `refit/ended`, `CONFIG` is then `NAME@HASH`.";
        STATE = "machineconfiguration.openshift.io/state",
            "`Done`, `Working`, `Degraded` (rolled back) or `Unreconcilable` (refused, nothing touched).";
        REASON = "machineconfiguration.openshift.io/reason",
            "Why the last update failed, in at most 2,000 characters.";
        DESIRED_DRAIN = "machineconfiguration.openshift.io/desiredDrain",
            "`drain-CONFIG` or `uncordon-CONFIG`: a request to the agent.";
        ENDED = "refit/ended",
            "`CONFIG` or `CONFIG/ATTEMPT`: the assignment that `state` reports the end of.";
        PHASE = "refit/phase",
            "While `Working`: `Downloading`, `Draining`, `Applying`, `Rebooting`, `Verifying`, `RollingBack`, `Uncordoning`, or `Waiting` for an outage to end. `UndoFailed` when the old config is back but the node is not healthy.";
        PHASE_DETAIL = "refit/phase-detail",
            "How far a download has got, or which server, lock or check the node is waiting for.";
        DRIFT = "refit/drift",
            "The managed paths that differ from the current config, and its enabled units that are not running. Absent when there are none.";
        REBOOT_REQUIRED = "refit/reboot-required",
            "Present while the pool's `rebootWhen` asks for a reboot. The value changes with each new request.";
        UNHEALTHY = "refit/unhealthy",
            "During the watch or a soak: `Failing: TEXT` while a check fails. Once the failure has lasted, `Suspect: TEXT` while the node asks to go back, `Excused: TEXT` if going back did not help, and `Failed: TEXT` if the node has nothing to go back to. `Blamed: TEXT` from when the node has gone back for good until its next assignment.";
        NOTES = "refit/notes",
            "What the last update found that stopped nothing, such as a file that has no effect on this node. One note a line, in at most 2,000 characters.";
        FEATURES = "refit/features",
            "What the daemon can apply, separated by commas.";
        REPAIRED = "refit/repaired",
            "The last `refit/repair` that was carried out.";
        CHECKED = "refit/checked",
            "The answer to the last `refit/check`, as JSON.";
    }
);

keys!(
    /// What only people write, as a rule through `refit`.
    USER {
        PAUSED = "refit/paused",
            "While this is `true`, the node gets no update and no reboot, and its pool goes on without it.";
        REPAIR = "refit/repair",
            "A new value has the node put right what has drifted, once.";
        CHECK = "refit/check",
            "A new value has the node make its checks, once.";
    }
);
