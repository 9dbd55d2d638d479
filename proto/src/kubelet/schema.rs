//! The keys of `kubelet.config.k8s.io/v1beta1`, by type.

/// Keys of one type, separated by spaces.
pub type Members = &'static [(Type, &'static str)];

#[derive(Clone, Copy)]
pub enum Type {
    Boolean,
    Integer(i64, i64),
    Number,
    Text,
    /// Text that generators write as `""` when it is unset, and that never works empty.
    Endpoint,
    Choice(&'static [&'static str]),
    Duration,
    /// A duration, or a number of nanoseconds.
    DurationOrNanos,
    Quantity,
    /// A quantity or a percentage.
    Threshold,
    /// Text; a number or a boolean is taken as written.
    Scalar,
    /// Such as `0-3,8`.
    CpuSet,
    Cipher,
    List(&'static Type),
    /// With these keys only, unless there are none.
    Map(&'static [&'static str], &'static Type),
    Struct(Members),
    /// What a KubeletConfig may not set, as upstream.
    Forbidden(&'static str),
}

use Type::*;

const COUNT: Type = Integer(0, i32::MAX as i64);
const INT32: Type = Integer(i32::MIN as i64, i32::MAX as i64);
const INT64: Type = Integer(i64::MIN, i64::MAX);

const RESOURCES: &[&str] = &["cpu", "memory", "ephemeral-storage", "pid"];
const SIGNALS: &[&str] = &[
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];
pub const TLS_VERSIONS: &[&str] = &[
    "",
    "VersionTLS10",
    "VersionTLS11",
    "VersionTLS12",
    "VersionTLS13",
];

const NODE_OWN: Type = Forbidden(
    "it has to agree with the rest of the node; set it in the node's own kubelet config, or in a drop-in that a MachineConfig writes",
);

#[rustfmt::skip]
const LOG_STREAMS: Type = Struct(&[(Boolean, "splitStream"), (Quantity, "infoBufferSize")]);

#[rustfmt::skip]
pub const KUBELET: Members = &[
    (Boolean, "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach \
        enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableServer \
        enableSystemLogHandler enableSystemLogQuery failCgroupV1 kernelMemcgNotification \
        localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings \
        protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault \
        serializeImagePulls serverTLSBootstrap singleProcessOOMKill"),
    (COUNT, "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS kubeAPIBurst \
        kubeAPIQPS maxParallelImagePulls maxPods nodeLeaseDurationSeconds podsPerCore \
        registryBurst registryPullQPS"),
    (INT32, "evictionMaxPodGracePeriod"),
    (Integer(0, 31), "iptablesDropBit iptablesMasqueradeBit"),
    (Integer(0, 100), "imageGCHighThresholdPercent imageGCLowThresholdPercent"),
    (Integer(0, 65535), "healthzPort port readOnlyPort"),
    (Integer(-1000, 1000), "oomScoreAdj"),
    (Integer(-1, i32::MAX as i64), "nodeStatusMaxImages"),
    (Integer(0, i64::MAX), "maxOpenFiles"),
    (INT64, "podPidsLimit"),
    (Number, "memoryThrottlingFactor"),
    (Text, "address cgroupRoot contentType healthzBindAddress imageServiceEndpoint \
        kubeReservedCgroup kubeletCgroups memoryReservationPolicy podCIDR podLogsDir providerID \
        resolvConf showHiddenMetricsForVersion staticPodURL systemCgroups systemReservedCgroup \
        tlsCertFile tlsPrivateKeyFile volumePluginDir"),
    (Endpoint, "containerRuntimeEndpoint"),
    (Duration, "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod \
        evictionPressureTransitionPeriod fileCheckFrequency httpCheckFrequency imageMaximumGCAge \
        imageMinimumGCAge nodeStatusReportFrequency nodeStatusUpdateFrequency \
        runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods \
        streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod"),
    (Quantity, "containerLogMaxSize"),
    (CpuSet, "reservedSystemCPUs"),
    (Choice(&["", "kubelet.config.k8s.io/v1beta1"]), "apiVersion"),
    (Choice(&["", "KubeletConfiguration"]), "kind"),
    (Choice(&["", "none", "static"]), "cpuManagerPolicy"),
    (Choice(&["", "None", "Static"]), "memoryManagerPolicy"),
    (Choice(&["", "none", "best-effort", "restricted", "single-numa-node"]), "topologyManagerPolicy"),
    (Choice(&["", "container", "pod"]), "topologyManagerScope"),
    (Choice(&["", "promiscuous-bridge", "hairpin-veth", "none"]), "hairpinMode"),
    (Choice(&["", "Get", "Cache", "Watch"]), "configMapAndSecretChangeDetectionStrategy"),
    (Choice(&["", "NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages",
        "AlwaysVerify"]), "imagePullCredentialsVerificationPolicy"),
    (Choice(TLS_VERSIONS), "tlsMinVersion"),
    (List(&Cipher), "tlsCipherSuites"),
    (List(&INT32), "tlsCurvePreferences"),
    (List(&Text), "allowedUnsafeSysctls preloadedImagesVerificationAllowlist"),
    (List(&Choice(&["none", "pods", "system-reserved", "kube-reserved",
        "system-reserved-compressible", "kube-reserved-compressible"])), "enforceNodeAllocatable"),
    (Map(RESOURCES, &Quantity), "kubeReserved systemReserved"),
    (Map(SIGNALS, &Threshold), "evictionHard evictionMinimumReclaim evictionSoft"),
    (Map(SIGNALS, &Duration), "evictionSoftGracePeriod"),
    (Map(&[], &Scalar), "cpuManagerPolicyOptions qosReserved topologyManagerPolicyOptions"),
    (Map(&[], &List(&Text)), "staticPodURLHeader"),
    (Struct(&[
        (Struct(&[(Text, "clientCAFile")]), "x509"),
        (Struct(&[(Boolean, "enabled"), (Duration, "cacheTTL")]), "webhook"),
        (Struct(&[(Boolean, "enabled")]), "anonymous"),
    ]), "authentication"),
    (Struct(&[
        (Choice(&["", "AlwaysAllow", "Webhook"]), "mode"),
        (Struct(&[(Duration, "cacheAuthorizedTTL cacheUnauthorizedTTL")]), "webhook"),
    ]), "authorization"),
    (Struct(&[
        (Choice(&["", "text", "json"]), "format"),
        (DurationOrNanos, "flushFrequency"),
        (COUNT, "verbosity"),
        (List(&Struct(&[(Text, "filePattern"), (COUNT, "verbosity")])), "vmodule"),
        (Struct(&[(LOG_STREAMS, "json text")]), "options"),
    ]), "logging"),
    (Struct(&[(Duration, "maxContainerRestartPeriod")]), "crashLoopBackOff"),
    (Struct(&[(Text, "endpoint"), (Integer(0, 1_000_000), "samplingRatePerMillion")]), "tracing"),
    (Struct(&[(INT64, "idsPerPod")]), "userNamespaces"),
    (List(&Struct(&[(COUNT, "numaNode"), (Map(&[], &Quantity), "limits")])), "reservedMemory"),
    (List(&Struct(&[(INT32, "priority"), (INT64, "shutdownGracePeriodSeconds")])),
        "shutdownGracePeriodByPodPriority"),
    (List(&Struct(&[
        (Text, "key timeAdded value"),
        (Choice(&["NoSchedule", "PreferNoSchedule", "NoExecute"]), "effect"),
    ])), "registerWithTaints"),
    (Struct(&[(NODE_OWN, "swapBehavior")]), "memorySwap"),
    (NODE_OWN, "cgroupDriver clusterDomain failSwapOn featureGates staticPodPath"),
    (Forbidden("set clusterDNSIP in the ControllerConfig"), "clusterDNS"),
];
