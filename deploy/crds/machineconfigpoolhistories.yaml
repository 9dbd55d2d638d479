# Written by `cargo xtask generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigpoolhistories.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: MachineConfigPoolHistory
    plural: machineconfigpoolhistories
    singular: machineconfigpoolhistory
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          The changes to the sources of the pool of the same name. The agent writes it,
          and `refit history` and `refit undo` read it.
        properties:
          spec:
            properties:
              changes:
                default: []
                description: The last 200 changes of configs and the last 50 of Secrets, newest first.
                items:
                  description: One change of one source or Secret.
                  properties:
                    action:
                      description: "`Added`, `Edited`, `Removed`, `Rotated`, `Held` by `refit undo`, or `Released` by `refit retry`."
                      enum:
                      - Added
                      - Edited
                      - Removed
                      - Rotated
                      - Held
                      - Released
                      type: string
                    after:
                      description: The same after the change.
                      nullable: true
                      type: string
                    before:
                      description: >-
                        The source's revision before the change, unless the pool did not have the
                        source.
                      nullable: true
                      type: string
                    by:
                      description: >-
                        The field manager of the write, or the user of the command. Kubernetes records
                        nobody for a deletion.
                      nullable: true
                      type: string
                    id:
                      description: Identifies the change. A later one has a higher number.
                      format: int64
                      type: integer
                    message:
                      description: Why it failed.
                      type: string
                    result:
                      description: "How that target's rollout ended: `InProgress`, `Completed`, `Failed` or `Superseded`. Otherwise `NotRendered`, or `NoEffect` if the target stayed the same."
                      enum:
                      - InProgress
                      - Completed
                      - Failed
                      - Superseded
                      - NotRendered
                      - NoEffect
                      type: string
                    source:
                      description: The source, as `KIND/NAME`.
                      type: string
                    target:
                      description: The first rendered config that had the change.
                      type: string
                    time:
                      description: When the agent saw it.
                      format: date-time
                      type: string
                    undone:
                      description: Whether `refit undo` has taken it back.
                      type: boolean
                  required:
                  - action
                  - id
                  - result
                  - source
                  - time
                  type: object
                type: array
              sources:
                default: ""
                description: >-
                  The revision of each source that the pool now uses, as lines of `KIND/NAME
                  REVISION`.
                type: string
              target:
                default: ""
                description: What those sources last rendered to.
                type: string
            type: object
        required:
        - spec
        title: MachineConfigPoolHistory
        type: object
    served: true
    storage: true
