# Written by `cargo xtask generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: containerruntimeconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: ContainerRuntimeConfig
    plural: containerruntimeconfigs
    shortNames:
    - ctrcfg
    singular: containerruntimeconfig
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: CRI-O settings for the nodes of the pools that it selects.
        properties:
          spec:
            properties:
              containerRuntimeConfig:
                description: The settings.
                properties:
                  defaultRuntime:
                    description: "`crun` or `runc`."
                    nullable: true
                    type: string
                  logLevel:
                    description: "`fatal`, `panic`, `error`, `warn`, `info`, `debug` or `trace`."
                    nullable: true
                    type: string
                  logSizeMax:
                    description: >-
                      The largest log of a container, as a quantity above 8192. A negative one sets
                      no limit.
                    nullable: true
                    x-kubernetes-int-or-string: true
                  overlaySize:
                    description: The largest writable layer of a container, as a quantity.
                    nullable: true
                    x-kubernetes-int-or-string: true
                  pidsLimit:
                    description: "The most processes in a container: 0, or at least 20."
                    format: int64
                    nullable: true
                    type: integer
                type: object
              machineConfigPoolSelector:
                description: Selects pools by their labels. It must not be empty.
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
            required:
            - containerRuntimeConfig
            type: object
          status:
            default:
              observedGeneration: -1
            description: Whether the settings were taken.
            nullable: true
            properties:
              conditions:
                description: "`Accepted`, `Overridden`, `Ready`, `Reconciling` and `Stalled`, and last either `Success` or `Failure`."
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
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                nullable: true
                type: integer
              rolledOutIn:
                description: >-
                  For each pool that has finished that generation, the rendered config with which
                  it did.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: ContainerRuntimeConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
