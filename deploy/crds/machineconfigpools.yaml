# Written by `cargo xtask generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigpools.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: MachineConfigPool
    plural: machineconfigpools
    shortNames:
    - mcp
    singular: machineconfigpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.configuration.name
      name: Config
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updated")].status
      name: Updated
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updating")].status
      name: Updating
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.machineCount
      name: MachineCount
      type: number
    - jsonPath: .status.readyMachineCount
      name: ReadyMachineCount
      type: number
    - jsonPath: .status.updatedMachineCount
      name: UpdatedMachineCount
      type: number
    - jsonPath: .status.degradedMachineCount
      name: DegradedMachineCount
      type: number
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Waiting")].message
      name: Waiting
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A set of nodes, and the configs that they run.
        properties:
          spec:
            description: A set of nodes, and the configs that they run.
            properties:
              configuration:
                description: "The target: the rendered config that the nodes are to run. The agent writes it."
                properties:
                  changed:
                    description: >-
                      In a target, up to ten of the sources that have changed since the pool last
                      completed an update. A failure is traced to one of them.
                    items:
                      properties:
                        entries:
                          description: Up to thirty of its packages, units and paths.
                          items:
                            type: string
                          type: array
                        source:
                          description: The source or Secret, as `KIND/NAME`.
                          type: string
                      required:
                      - source
                      type: object
                    type: array
                  name:
                    description: The rendered MachineConfig.
                    type: string
                  source:
                    description: The MachineConfigs that it was rendered from, in order.
                    items:
                      description: >-
                        ObjectReference contains enough information to let you inspect or modify the
                        referred object.
                      properties:
                        apiVersion:
                          description: API version of the referent.
                          type: string
                        fieldPath:
                          description: "If referring to a piece of an object instead of an entire object, this string should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2]. For example, if the object reference is to a container within a pod, this would take on a value like: \"spec.containers{name}\" (where \"name\" refers to the name of the container that triggered the event) or if no container name is specified \"spec.containers[2]\" (container with index 2 in this pod). This syntax is chosen only to have some well-defined way of referencing a part of an object."
                          type: string
                        kind:
                          description: "Kind of the referent. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds"
                          type: string
                        name:
                          description: "Name of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                        namespace:
                          description: "Namespace of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/"
                          type: string
                        resourceVersion:
                          description: "Specific resourceVersion to which this reference is made, if any. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency"
                          type: string
                        uid:
                          description: "UID of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids"
                          type: string
                      type: object
                    type: array
                  withdrawn:
                    description: >-
                      In a target, the dropped software that nodes take back. Any other dropped entry
                      keeps its version.
                    properties:
                      packages:
                        description: >-
                          A node whose config has one of these packages at this version goes back to the
                          version that it had before, unless the target names another.
                        items:
                          description: One version of an entry.
                          properties:
                            name:
                              description: The package's name, or the program's path.
                              type: string
                            undone:
                              description: >-
                                Whether `refit undo` took the entry back. Otherwise it was dropped before it
                                had reached the whole pool.
                              type: boolean
                            version:
                              description: >-
                                The version that the entry asked for, or `absent`. For a program it is a hash
                                of the entry.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      programs:
                        description: The same for the files of programs such as the kubelet.
                        items:
                          description: One version of an entry.
                          properties:
                            name:
                              description: The package's name, or the program's path.
                              type: string
                            undone:
                              description: >-
                                Whether `refit undo` took the entry back. Otherwise it was dropped before it
                                had reached the whole pool.
                              type: boolean
                            version:
                              description: >-
                                The version that the entry asked for, or `absent`. For a program it is a hash
                                of the entry.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                    type: object
                type: object
              drift:
                description: What nodes do when a managed path changes outside Refit.
                properties:
                  mode:
                    default: Report
                    description: "`Report` (the default) names node and path; `Repair` also writes the path again."
                    enum:
                    - Report
                    - Repair
                    type: string
                type: object
              machineConfigSelector:
                description: Selects the pool's MachineConfigs. An empty one selects none.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              maxUnavailable:
                description: "How many nodes may be out at once: a number, or a percentage, rounded down. Default and least: 1."
                maximum: 2147483647.0
                minimum: 0.0
                nullable: true
                pattern: ^[0-9]{1,3}%$
                x-kubernetes-int-or-string: true
              nodeSelector:
                description: Selects the pool's nodes. An empty one selects none.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              paused:
                description: Starts no more updates. Those under way go on.
                type: boolean
              pinnedImageSets:
                description: "Must be empty: Refit does not pin images."
                items:
                  description: A reference to one of upstream's PinnedImageSets.
                  properties:
                    name:
                      description: Its name.
                      type: string
                  required:
                  - name
                  type: object
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: Refit does not pin images; remove pinnedImageSets
                  rule: self.size() == 0
              rollout:
                description: When and in which order nodes are updated, and how an update is checked.
                properties:
                  after:
                    description: Pools that must finish a change that they share with this one, before it starts.
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                      type: string
                    maxItems: 32
                    type: array
                  drain:
                    description: What to do about a drain that does not end.
                    properties:
                      loadBalancerDelay:
                        description: "Takes the node out of external load balancers, and waits this long before the first eviction. Default: the node stays in them."
                        maxLength: 32
                        minLength: 2
                        nullable: true
                        pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                        type: string
                      onTimeout:
                        description: "`Wait` (the default) warns and goes on trying. `Skip` uncordons the node and comes back to it last. `Force` deletes the pods, whatever their PodDisruptionBudgets say."
                        enum:
                        - Wait
                        - Skip
                        - Force
                        type: string
                      timeout:
                        description: How long a drain may take. Default `1h`.
                        maxLength: 32
                        minLength: 2
                        nullable: true
                        pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                        type: string
                    type: object
                  gates:
                    description: What must hold before a node is taken out. A gate that cannot be read is closed.
                    items:
                      description: One gate. Set exactly one of `workload`, `prometheus` and `pods`.
                      properties:
                        name:
                          description: "What the pool's status calls the gate. Default: what it looks at."
                          maxLength: 63
                          nullable: true
                          type: string
                        pods:
                          description: Holds each node that runs one of these pods. The others go ahead.
                          nullable: true
                          properties:
                            namespace:
                              description: "Where to look. Default: in every namespace."
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                              type: string
                            selector:
                              description: The pods' labels. Pods that have finished do not count.
                              properties:
                                matchExpressions:
                                  description: >-
                                    matchExpressions is a list of label selector requirements. The requirements are
                                    ANDed.
                                  items:
                                    description: >-
                                      A label selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          operator represents a key's relationship to a set of values. Valid operators
                                          are In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: >-
                                          values is an array of string values. If the operator is In or NotIn, the values
                                          array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                          array must be empty. This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: >-
                                    matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                    matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                    "key", the operator is "In", and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                          required:
                          - selector
                          type: object
                          x-kubernetes-validations:
                          - message: the selector is empty; name the pods' labels
                            rule: >-
                              has(self.selector.matchLabels) && self.selector.matchLabels.size() > 0 ||
                              has(self.selector.matchExpressions) && self.selector.matchExpressions.size() > 0
                        prometheus:
                          description: Holds the next node while this query returns anything.
                          nullable: true
                          properties:
                            query:
                              description: An instant query.
                              maxLength: 4096
                              minLength: 1
                              type: string
                            url:
                              description: Where the agent reaches Prometheus, without `/api/v1/query`.
                              pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                              type: string
                          required:
                          - query
                          - url
                          type: object
                        workload:
                          description: Holds the next node while this workload is not fully ready.
                          nullable: true
                          properties:
                            kind:
                              description: "`Deployment`, `StatefulSet` or `DaemonSet`."
                              enum:
                              - Deployment
                              - StatefulSet
                              - DaemonSet
                              type: string
                            name:
                              description: Its name.
                              pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                              type: string
                            namespace:
                              description: Its namespace.
                              pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                              type: string
                          required:
                          - kind
                          - name
                          - namespace
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of workload, prometheus and pods
                        rule: "[has(self.workload), has(self.prometheus), has(self.pods)].filter(given, given).size() == 1"
                    maxItems: 32
                    type: array
                  maxFailures:
                    description: How many nodes may fail before the rollout halts. Default 0.
                    format: uint32
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                  oneZoneAtATime:
                    description: Takes out no node while one of another `topology.kubernetes.io/zone` is out.
                    type: boolean
                  orderBy:
                    description: "A node label. Nodes go in the order of its values: numbers, then text, then those without it."
                    nullable: true
                    pattern: ^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-A-Za-z0-9_.]{0,62}$
                    type: string
                  rebootWhen:
                    description: When a node asks for a reboot that no config calls for.
                    nullable: true
                    properties:
                      fileExists:
                        description: >-
                          The node asks while this file exists. One that outlives the reboot asks again
                          only after it has been removed.
                        pattern: ^/.*[^/]$
                        type: string
                    required:
                    - fileExists
                    type: object
                  soak:
                    description: How long a wave must stay healthy before the next starts. Default `0s`.
                    maxLength: 32
                    minLength: 2
                    nullable: true
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                    type: string
                  trial:
                    description: How a node decides that an update is good.
                    properties:
                      checks:
                        description: Checks that must pass besides the built-in ones.
                        items:
                          description: One check of a trial. Set exactly one of `unit`, `command` and `url`.
                          properties:
                            command:
                              description: A program and its arguments, run as root with no shell, that must exit 0.
                              items:
                                type: string
                              minItems: 1
                              nullable: true
                              type: array
                            name:
                              description: "What a failure calls the check. Default: its unit, program or URL."
                              nullable: true
                              type: string
                            unit:
                              description: A systemd unit that must be active.
                              nullable: true
                              type: string
                            url:
                              description: >-
                                An `http://` URL on the node's loopback that must answer with a status below
                                400.
                              nullable: true
                              pattern: ^http://(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]{1,5})?(/.*)?$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of unit, command and url
                            rule: "[has(self.unit), has(self.command), has(self.url)].filter(given, given).size() == 1"
                        maxItems: 32
                        type: array
                      rebootTimeout:
                        description: How long a node may take to be healthy after it has booted. Default `10m`.
                        maxLength: 32
                        minLength: 2
                        nullable: true
                        pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                        type: string
                      skip:
                        description: >-
                          Checks that do not count, by the names that `refit check` shows. Use this for a
                          change that is meant to end something, such as the use of a registry.
                        items:
                          enum:
                          - Files
                          - Units
                          - StaticPods
                          - NameResolution
                          - HostService
                          - ImagePull
                          - Conditions
                          - Room
                          - NewPod
                          - Service
                          - Dns
                          - OldPod
                          - Pods
                          - KubeletReached
                          - PodReached
                          - LargeAnswer
                          - PoolChecks
                          type: string
                        maxItems: 32
                        type: array
                      timeout:
                        description: >-
                          How long a node may take to be healthy after an update without a reboot.
                          Default `3m`.
                        maxLength: 32
                        minLength: 2
                        nullable: true
                        pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                        type: string
                      watch:
                        description: >-
                          How long a node goes on checking itself after its trial, and goes back if its
                          config is to blame for a failure. The pool does not wait for this. Default `10m`;
                          `0s` for no watch.
                        maxLength: 32
                        minLength: 2
                        nullable: true
                        pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$
                        type: string
                      workloads:
                        description: "`false` turns off the checks on pods and on the Node's pressure and network conditions. Default `true`."
                        nullable: true
                        type: boolean
                    type: object
                  waves:
                    description: "How many nodes run the target by the end of each wave: numbers, or percentages, rounded up. The rest of the pool follows the last. With no waves, one node goes first, and the others follow when it has passed its trial."
                    items:
                      maximum: 2147483647.0
                      minimum: 0.0
                      pattern: ^[0-9]{1,3}%$
                      x-kubernetes-int-or-string: true
                    maxItems: 32
                    type: array
                  windows:
                    description: Updates start only inside one of these. With none, at any time.
                    items:
                      description: A period of the week in which updates may start.
                      properties:
                        days:
                          description: "The days on which it opens, like `Sat` or `saturday`. Default: every day."
                          items:
                            pattern: >-
                              ^(?i:mon(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|fri(day)?|sat(urday)?|sun(day)?)$
                            type: string
                          maxItems: 7
                          type: array
                        end:
                          description: When it closes. A time that is not after `start` is on the next day.
                          pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                          type: string
                        start:
                          description: When it opens, like `"22:00"`.
                          pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                          type: string
                        timeZone:
                          description: A name from the IANA database, like `Europe/Berlin`. Default `UTC`.
                          maxLength: 64
                          nullable: true
                          pattern: ^[A-Za-z][-A-Za-z0-9_+/]*$
                          type: string
                          x-kubernetes-validations:
                          - message: must be a name from the IANA database, like Europe/Berlin
                            rule: timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                      required:
                      - end
                      - start
                      type: object
                    maxItems: 32
                    type: array
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              certExpirys:
                description: Accepted in exported manifests, and never written.
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: "`Updated`, `Updating`, `NodeDegraded`, `RenderDegraded`, `Degraded`, `Waiting`, `NodesExcluded`, `Drifted`, `ChecksFailing`, `BudgetAdjusted`, `Pinned`, `UndoneChangeReturned`, `Started`, `Aborted`, `NodesPaused`, and for GitOps tools `Ready`, `Reconciling` and `Stalled`."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              configuration:
                description: The last target that all members ran, but for paused ones.
                properties:
                  changed:
                    description: >-
                      In a target, up to ten of the sources that have changed since the pool last
                      completed an update. A failure is traced to one of them.
                    items:
                      properties:
                        entries:
                          description: Up to thirty of its packages, units and paths.
                          items:
                            type: string
                          type: array
                        source:
                          description: The source or Secret, as `KIND/NAME`.
                          type: string
                      required:
                      - source
                      type: object
                    type: array
                  name:
                    description: The rendered MachineConfig.
                    type: string
                  source:
                    description: The MachineConfigs that it was rendered from, in order.
                    items:
                      description: >-
                        ObjectReference contains enough information to let you inspect or modify the
                        referred object.
                      properties:
                        apiVersion:
                          description: API version of the referent.
                          type: string
                        fieldPath:
                          description: "If referring to a piece of an object instead of an entire object, this string should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2]. For example, if the object reference is to a container within a pod, this would take on a value like: \"spec.containers{name}\" (where \"name\" refers to the name of the container that triggered the event) or if no container name is specified \"spec.containers[2]\" (container with index 2 in this pod). This syntax is chosen only to have some well-defined way of referencing a part of an object."
                          type: string
                        kind:
                          description: "Kind of the referent. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds"
                          type: string
                        name:
                          description: "Name of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                        namespace:
                          description: "Namespace of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/"
                          type: string
                        resourceVersion:
                          description: "Specific resourceVersion to which this reference is made, if any. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency"
                          type: string
                        uid:
                          description: "UID of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids"
                          type: string
                      type: object
                    type: array
                  withdrawn:
                    description: >-
                      In a target, the dropped software that nodes take back. Any other dropped entry
                      keeps its version.
                    properties:
                      packages:
                        description: >-
                          A node whose config has one of these packages at this version goes back to the
                          version that it had before, unless the target names another.
                        items:
                          description: One version of an entry.
                          properties:
                            name:
                              description: The package's name, or the program's path.
                              type: string
                            undone:
                              description: >-
                                Whether `refit undo` took the entry back. Otherwise it was dropped before it
                                had reached the whole pool.
                              type: boolean
                            version:
                              description: >-
                                The version that the entry asked for, or `absent`. For a program it is a hash
                                of the entry.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      programs:
                        description: The same for the files of programs such as the kubelet.
                        items:
                          description: One version of an entry.
                          properties:
                            name:
                              description: The package's name, or the program's path.
                              type: string
                            undone:
                              description: >-
                                Whether `refit undo` took the entry back. Otherwise it was dropped before it
                                had reached the whole pool.
                              type: boolean
                            version:
                              description: >-
                                The version that the entry asked for, or `absent`. For a program it is a hash
                                of the entry.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                    type: object
                type: object
              degradedMachineCount:
                default: 0
                description: >-
                  The members whose state is `Degraded` or `Unreconcilable`, or that fell silent
                  in an update. A paused one counts only if its undo failed.
                format: uint32
                minimum: 0.0
                type: integer
              failedTarget:
                description: >-
                  The nodes on which the target failed. They stay here until a retry or a new
                  target.
                nullable: true
                properties:
                  halted:
                    description: >-
                      Whether more nodes failed than `maxFailures` allows, or two in a row were lost,
                      so that no more get the target.
                    type: boolean
                  name:
                    description: The rendered config.
                    type: string
                  nodes:
                    description: The failures, oldest first.
                    items:
                      properties:
                        lost:
                          description: Whether it failed because its Node was deleted in its update.
                          type: boolean
                        name:
                          description: The node.
                          type: string
                        reason:
                          description: Why it failed.
                          type: string
                        silent:
                          description: >-
                            Whether it failed by not reporting back. If it returns, its own report replaces
                            this one.
                          type: boolean
                        templateHash:
                          description: >-
                            The hash of its templates' output that failed. With other values, the node gets
                            another try.
                          nullable: true
                          type: string
                      required:
                      - name
                      - reason
                      type: object
                    type: array
                  source:
                    description: The source or Secret at fault, as `KIND/NAME`, where that can be known.
                    nullable: true
                    type: string
                required:
                - halted
                - name
                - nodes
                type: object
              history:
                description: The last ten targets that a node ran, and the last five others, newest first.
                items:
                  description: One of a pool's targets.
                  properties:
                    endedAt:
                      description: When its rollout ended.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: Why it failed.
                      type: string
                    name:
                      description: The rendered config.
                      type: string
                    neverRan:
                      description: Whether it was replaced before any node ran it.
                      type: boolean
                    outcome:
                      description: "`InProgress`, `Completed`, `Failed`, `Superseded` by a newer target, or `Undone`."
                      enum:
                      - InProgress
                      - Completed
                      - Failed
                      - Superseded
                      - Undone
                      type: string
                    sources:
                      description: The MachineConfigs that it was rendered from.
                      items:
                        type: string
                      type: array
                    startedAt:
                      description: When it became the target.
                      format: date-time
                      type: string
                  required:
                  - name
                  - outcome
                  - startedAt
                  type: object
                type: array
              machineCount:
                default: 0
                description: The members.
                format: uint32
                minimum: 0.0
                type: integer
              nearlyCompleted:
                description: >-
                  A later target that reached all members but those that are down. Dropping its
                  software takes no version back.
                type: string
              notes:
                description: >-
                  Up to ten of the members' notes on their last updates, the most widespread
                  first.
                items:
                  description: What some nodes found that stopped no update.
                  properties:
                    message:
                      description: The finding, and its remedy.
                      type: string
                    nodeCount:
                      description: How many there are.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    nodes:
                      description: Up to three of the nodes.
                      items:
                        type: string
                      type: array
                  required:
                  - message
                  - nodeCount
                  - nodes
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The generation of the spec that this status is about.
                format: int64
                type: integer
              poolSynchronizersStatus:
                description: Accepted in exported manifests, and never written.
                x-kubernetes-preserve-unknown-fields: true
              readyMachineCount:
                default: 0
                description: The members that are updated and healthy.
                format: uint32
                minimum: 0.0
                type: integer
              rollout:
                description: How far the target has come.
                properties:
                  activeCount:
                    description: How many members are updating or rebooting.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  activeNodes:
                    description: Up to twenty of the members that are updating or rebooting.
                    items:
                      properties:
                        awaitedSince:
                          description: >-
                            Since when the agent has waited for its next report. Absent until its daemon
                            starts, and while it downloads, is drained or waits for an outage to end.
                          format: date-time
                          nullable: true
                          type: string
                        detail:
                          description: How far its download has got, or what it is waiting for.
                          nullable: true
                          type: string
                        name:
                          description: The node.
                          type: string
                        phase:
                          description: >-
                            Its `refit/phase`; `Assigned` before its daemon starts, and `Working` if that
                            names none.
                          type: string
                        since:
                          description: When the agent first saw it in that phase.
                          format: date-time
                          nullable: true
                          type: string
                      required:
                      - name
                      - phase
                      type: object
                    type: array
                  budget:
                    description: How many members may be out at once.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  lostNodes:
                    description: >-
                      The Nodes that were deleted in their update since a node last passed. After
                      one, the next node goes alone. Two halt the rollout.
                    items:
                      type: string
                    type: array
                  observedRetry:
                    description: The last `refit retry` that the agent has acted on.
                    nullable: true
                    type: string
                  outages:
                    description: >-
                      The checks for which going back did not help a member. No other node goes back
                      to test them until a minute after the end.
                    items:
                      description: A check that fails whatever the config.
                      properties:
                        check:
                          description: The check as a node reports it, such as `image pull registry.example.com`.
                          type: string
                        endedAt:
                          description: When the last member stopped reporting it as excused.
                          format: date-time
                          nullable: true
                          type: string
                      required:
                      - check
                      type: object
                    type: array
                  pendingCount:
                    description: How many members have yet to start an update or a reboot, and are not paused.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  pendingRebootCount:
                    description: How many of those run the target, and wait only for a reboot.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  secondsLeft:
                    description: An estimate of the work that is left, soaks included, windows and gates not.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  skippedNodes:
                    description: >-
                      The members whose drain timed out under `Skip`, in the order of their next
                      turns.
                    items:
                      type: string
                    type: array
                  startedAt:
                    description: When the agent first saw it.
                    format: date-time
                    nullable: true
                    type: string
                  target:
                    description: The target that this is about.
                    type: string
                  unansweredNodes:
                    description: >-
                      The members that are out and did not answer when it was their turn to try the
                      target, in the order of their next turns.
                    items:
                      type: string
                    type: array
                  waitingFor:
                    description: What holds the rollout up, most important first.
                    items:
                      description: One thing that holds a rollout up.
                      properties:
                        message:
                          description: Which window, gate, pod, budget or node.
                          type: string
                        reason:
                          description: "`Render`, `Disabled`, `Halted`, `Paused`, `Settling`, `Drain`, `Window`, `Soak`, `Gate`, `Budget`, `Zone`, `ControlPlane`, `Unhealthy`, `MissingFeature`, `NoDaemon`, `Write`, `Failed`, `Nodes`, `Canary`, `After`, `FailedElsewhere`, `MissingValue`, `NodePaused`, `Labels` or `Watch`."
                          type: string
                        until:
                          description: When the wait ends, if that is known.
                          format: date-time
                          nullable: true
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    type: array
                  wave:
                    description: The present wave, while waves limit the rollout.
                    nullable: true
                    properties:
                      ignoredNodes:
                        description: >-
                          Members that were on the target and unhealthy before the first wave, and so say
                          nothing about it.
                        items:
                          type: string
                        type: array
                      number:
                        description: Which wave, from 1.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      size:
                        description: How many members run the target at its end.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      soakingSince:
                        description: Since when all of them have been updated and healthy.
                        format: date-time
                        nullable: true
                        type: string
                    required:
                    - number
                    - size
                    type: object
                type: object
              unavailableMachineCount:
                default: 0
                description: The members that are unhealthy, or neither done nor failing.
                format: uint32
                minimum: 0.0
                type: integer
              updatedMachineCount:
                default: 0
                description: The members that are done on the target.
                format: uint32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: MachineConfigPool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
