# Written by `cargo xtask generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusteroperators.config.openshift.io
spec:
  group: config.openshift.io
  names:
    kind: ClusterOperator
    plural: clusteroperators
    shortNames:
    - co
    singular: clusteroperator
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.versions[?(@.name=="operator")].version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].status
      name: Progressing
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].lastTransitionTime
      name: Since
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: The health of an operator. Refit's is named `machine-config`.
        properties:
          spec:
            type: object
          status:
            description: What the operator reports.
            nullable: true
            properties:
              conditions:
                description: "`Available`, `Progressing`, `Degraded`, `Upgradeable` and `Disabled`."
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
              extension:
                description: Free for other operators to use. Refit writes nothing here.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              relatedObjects:
                description: What to collect for a bug report.
                items:
                  properties:
                    group:
                      default: ""
                      description: The API group; empty for the core group.
                      type: string
                    name:
                      default: ""
                      description: The object; empty for all of the resource.
                      type: string
                    namespace:
                      description: The namespace, if the resource has one.
                      type: string
                    resource:
                      description: The resource, in the plural.
                      type: string
                  required:
                  - resource
                  type: object
                type: array
              versions:
                description: The versions of the operator and of what it runs.
                items:
                  properties:
                    name:
                      description: What has the version; `operator` for the operator itself.
                      type: string
                    version:
                      description: The version.
                      type: string
                  required:
                  - name
                  - version
                  type: object
                type: array
            type: object
        required:
        - spec
        title: ClusterOperator
        type: object
    served: true
    storage: true
    subresources:
      status: {}
