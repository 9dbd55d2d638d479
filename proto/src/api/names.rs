//! Well-known names, labels and annotations of the custom resources.

/// Where Refit's workloads and its Lease live.
pub const NAMESPACE: &str = "refit-system";
/// Where nodes start their probe pods during a trial.
pub const PROBE_NAMESPACE: &str = "refit-probe";
/// The agent's Deployment, account, roles and Lease.
pub const AGENT: &str = "refit-agent";
/// The daemon's DaemonSet, account and roles.
pub const DAEMON: &str = "refit-daemon";
/// The admission policy that confines writes to Nodes, and its binding.
pub const NODE_POLICY: &str = "refit-nodes";
/// The label of Refit's pods, and of all else that an installation applies.
pub const APP_LABEL: (&str, &str) = ("app.kubernetes.io/name", "refit");
/// The API group of upstream's kinds.
pub const GROUP: &str = "machineconfiguration.openshift.io";

/// The one ControllerConfig that is read.
pub const CONTROLLER_CONFIG: &str = "machine-config-controller";
/// Refit's ClusterOperator.
pub const CLUSTER_OPERATOR: &str = "machine-config";
/// Holds the ControllerConfig until the agent has cleaned up.
pub const FINALIZER: &str = "refit/cleanup";

/// The default pool, and the role, of control-plane nodes.
pub const MASTER: &str = "master";
/// The default pool, and the role, of all other nodes.
pub const WORKER: &str = "worker";

/// The label by which pools select MachineConfigs.
pub const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";
/// With a pool's name appended, the label by which KubeletConfigs select it.
pub const POOL_LABEL_PREFIX: &str = "pools.operator.machineconfiguration.openshift.io/";
/// The label of the default pools.
pub const BUILT_IN_LABEL: &str = "machineconfiguration.openshift.io/mco-built-in";

/// The label of every MachineConfig that the agent writes. Such a one is never input.
pub const GENERATED_LABEL: &str = "refit/generated";
/// The value of [`GENERATED_LABEL`] on a pool's rendered configs.
pub const GENERATED_RENDERED: &str = "rendered";
/// The value of [`GENERATED_LABEL`] on templates and on translated settings.
pub const GENERATED_SOURCE: &str = "source";

/// The value of [`GENERATED_LABEL`] on copies of Secrets, and on the roles and bindings that let nodes read them.
pub const GENERATED_SECRET: &str = "secret";
/// On a copy of a Secret: `NAME/KEY` of its source.
pub const COPY_OF_ANNOTATION: &str = "refit/copy-of";
/// On a rendered config: the copies of Secrets that it refers to, separated by commas.
pub const SECRET_COPIES_ANNOTATION: &str = "refit/secret-copies";
/// The version of the agent that wrote a MachineConfig.
pub const GENERATED_BY_ANNOTATION: &str =
    "machineconfiguration.openshift.io/generated-by-controller-version";

/// On a rendered config: the features that a daemon needs to apply it.
pub const REQUIRED_FEATURES_ANNOTATION: &str = "refit/required-features";

/// On a rendered config: a short hash of each of its parts, which tells the pools that share a change.
pub const PARTS_ANNOTATION: &str = "refit/parts";

/// Whether an object can have this name, which is then safe in the path of a request.
pub fn is_object_name(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |part: &str| {
        part.starts_with(edge) && part.ends_with(edge) && part.chars().all(|c| edge(c) || c == '-')
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

/// The pool in the name of a rendered config, which is `rendered-POOL-HASH`.
pub fn pool_of_config(config: &str) -> Option<&str> {
    let (pool, _hash) = config.strip_prefix("rendered-")?.rsplit_once('-')?;
    Some(pool)
}
