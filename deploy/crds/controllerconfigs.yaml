# Written by `cargo xtask generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: controllerconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: ControllerConfig
    plural: controllerconfigs
    singular: controllerconfig
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Settings for every node. Only the object named `machine-config-controller` is
          read.
        properties:
          spec:
            properties:
              additionalTrustBundle:
                description: "Certificate authorities for every node to trust: PEM, encoded in base64."
                nullable: true
                type: string
              clusterDNSIP:
                description: The address of the DNS server that pods use. Unset, each kubelet keeps its own.
                nullable: true
                type: string
              platform:
                description: What the cluster runs on, in any letter case, for the agent's `--platforms`.
                nullable: true
                type: string
              proxy:
                description: The proxy of the kubelet and the container runtime.
                nullable: true
                properties:
                  httpProxy:
                    description: The URL of the proxy for HTTP.
                    nullable: true
                    type: string
                  httpsProxy:
                    description: The URL of the proxy for HTTPS.
                    nullable: true
                    type: string
                  noProxy:
                    description: Hosts, domains and networks to reach directly, separated by commas.
                    nullable: true
                    type: string
                type: object
              restore:
                description: >-
                  While true, every pool's target is the empty config, so nodes get their
                  originals back. `refit uninstall --restore` sets it.
                type: boolean
            type: object
          status:
            description: Whether the templates are ready.
            nullable: true
            properties:
              conditions:
                description: "`TemplateControllerRunning`, `TemplateControllerCompleted` and `TemplateControllerFailing`."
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
            type: object
        required:
        - spec
        title: ControllerConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
