# Written by `cargo xtask generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfignodes.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: MachineConfigNode
    plural: machineconfignodes
    shortNames:
    - mcn
    singular: machineconfignode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool.name
      name: PoolName
      type: string
    - jsonPath: .spec.configVersion.desired
      name: DesiredConfig
      type: string
    - jsonPath: .status.configVersion.current
      name: CurrentConfig
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updated")].status
      name: Updated
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updated")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.step
      name: Step
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpdatePrepared")].status
      name: UpdatePrepared
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpdateExecuted")].status
      name: UpdateExecuted
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpdatePostActionComplete")].status
      name: UpdatePostActionComplete
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpdateComplete")].status
      name: UpdateComplete
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Resumed")].status
      name: Resumed
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="AppliedFilesAndOS")].status
      name: UpdatedFilesAndOS
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Cordoned")].status
      name: CordonedNode
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drained")].status
      name: DrainedNode
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="RebootedNode")].status
      name: RebootedNode
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Uncordoned")].status
      name: UncordonedNode
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          The state and the history of the Node of the same name. The agent writes it,
          and nothing acts on it.
        properties:
          spec:
            properties:
              configVersion:
                default:
                  desired: ""
                description: What it is to run.
                properties:
                  desired:
                    description: The rendered config that the node was last given. Empty before the first.
                    type: string
                required:
                - desired
                type: object
              node:
                default:
                  name: ""
                description: The Node.
                properties:
                  name:
                    description: Its name. Empty if there is none.
                    type: string
                required:
                - name
                type: object
              pool:
                default:
                  name: ""
                description: Its pool.
                properties:
                  name:
                    description: Its name. Empty if there is none.
                    type: string
                required:
                - name
                type: object
            type: object
          status:
            description: What the node's annotations said, a moment ago.
            nullable: true
            properties:
              conditions:
                description: "`Updated` and `NodeDegraded`, and upstream's conditions for the steps of an update: `Unknown` during the step, and `True` after it until the update ends."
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
              configVersion:
                default:
                  current: ""
                  desired: ""
                description: What it runs, and is to run.
                properties:
                  current:
                    description: The rendered config that the node runs. Empty before the first.
                    type: string
                  desired:
                    description: The one that it was last given.
                    type: string
                required:
                - current
                - desired
                type: object
              detail:
                description: How far its download has got, or what it is waiting for.
                nullable: true
                type: string
              drift:
                description: What differs from its config.
                nullable: true
                type: string
              history:
                description: The results of its last ten updates and reboots, newest first.
                items:
                  description: How one update or reboot ended.
                  properties:
                    attempt:
                      description: "`retry-TOKEN` or `reboot-TOKEN`, unless it was the first try at an update."
                      nullable: true
                      type: string
                    config:
                      description: The rendered config. One with templates is `NAME@HASH`.
                      type: string
                    endedAt:
                      description: When it ended, unless no agent was watching.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: Why it failed.
                      type: string
                    notes:
                      description: What it found that stopped nothing.
                      items:
                        type: string
                      type: array
                    outcome:
                      description: "`Done`, `Refused`, `RolledBack`, `UndoFailed`, or `Superseded` if it was replaced or called off."
                      enum:
                      - Done
                      - Refused
                      - RolledBack
                      - UndoFailed
                      - Superseded
                      type: string
                    startedAt:
                      description: When the node was given it, unless the agent has changed since.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - config
                  - outcome
                  type: object
                type: array
              notes:
                description: What its last update found that stopped nothing.
                items:
                  type: string
                type: array
              observedGeneration:
                default: 0
                description: Always the object's generation.
                format: int64
                type: integer
              paused:
                description: Whether `refit pause --node` holds it.
                type: boolean
              step:
                description: "During an update: `Assigned`, or the node's `refit/phase`."
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: MachineConfigNode
        type: object
    served: true
    storage: true
