# Written by `cargo xtask generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sourcerevisions.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: SourceRevision
    plural: sourcerevisions
    singular: sourcerevision
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.source
      name: Source
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          What a source said at one time, for `refit undo`. The agent writes it. It never
          holds a Secret's value.
        properties:
          spec:
            properties:
              contents:
                description: The source's `spec`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              role:
                description: A MachineConfig's role label, which decides its place in the order of merging.
                nullable: true
                type: string
              source:
                description: The source, as `KIND/NAME`.
                type: string
            required:
            - contents
            - source
            type: object
        required:
        - spec
        title: SourceRevision
        type: object
    served: true
    storage: true
