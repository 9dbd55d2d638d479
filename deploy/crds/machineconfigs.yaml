# Written by `cargo xtask generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: MachineConfig
    plural: machineconfigs
    shortNames:
    - mc
    singular: machineconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: >-
        .metadata.annotations.machineconfiguration\.openshift\.io/generated-by-controller-version
      name: GeneratedByController
      type: string
    - jsonPath: .spec.config.ignition.version
      name: IgnitionVersion
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Files, units, packages, accounts, SSH keys and kernel arguments for the nodes
          of each pool that selects it.
        properties:
          spec:
            properties:
              baseOSExtensionsContainerImage:
                description: "Refused unless empty: packages come from the node's repositories."
                nullable: true
                type: string
              config:
                description: An Ignition config, of version 2.0 to 2.2 or 3.0 to 3.6.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              extensions:
                description: "`ipsec`, `kerberos`, `kernel-devel`, `sysstat`, `two-node-ha` or `usbguard`, each as the distribution's packages."
                items:
                  type: string
                type: array
              files:
                description: Files, or blocks of lines in them, as plain text.
                items:
                  properties:
                    absent:
                      description: "In place of `text`: the file, or the block, must not exist."
                      nullable: true
                      type: boolean
                    block:
                      description: Manages only the lines between `# BEGIN refit NAME` and `# END refit NAME`.
                      nullable: true
                      pattern: ^[A-Za-z0-9._-]{1,63}$
                      type: string
                    download:
                      description: "In place of `text`: where the node fetches the file. It takes the entry for its `arch`, or else the one with none."
                      items:
                        properties:
                          arch:
                            description: The processor, as in the label `kubernetes.io/arch`.
                            nullable: true
                            type: string
                          image:
                            description: "In place of `url`: an image, as `REGISTRY/NAME@sha256:HEX`."
                            nullable: true
                            type: string
                          member:
                            description: The file to take from the image, or from a tar archive.
                            nullable: true
                            type: string
                          secret:
                            description: A Secret in `refit-system` with an `Authorization` value or a Docker config.
                            nullable: true
                            properties:
                              key:
                                description: The key in its `data`.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                              version:
                                description: "Set by the agent, in a rendered config only: which copy of the value."
                                nullable: true
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          sha256:
                            description: The SHA-256 of what the URL serves, in hex.
                            nullable: true
                            type: string
                          url:
                            description: An `http` or `https` URL.
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: give the download either url and sha256, or image and member
                          rule: "has(self.url) ? has(self.sha256) && !has(self.image) : has(self.image) && has(self.member) && !has(self.sha256)"
                      maxItems: 8
                      minItems: 1
                      nullable: true
                      type: array
                    group:
                      description: The group, by name or number. The default is root's.
                      maximum: 4294967294.0
                      minimum: 0.0
                      nullable: true
                      pattern: ^[A-Za-z0-9_@$][A-Za-z0-9._@$-]*$
                      x-kubernetes-int-or-string: true
                    mode:
                      description: Such as `"0755"`. The default is 0644, or 0600 for a secret.
                      maximum: 511.0
                      minimum: 0.0
                      nullable: true
                      pattern: ^0o?0*[0-7]{1,3}$
                      x-kubernetes-int-or-string: true
                    onChange:
                      description: >-
                        What puts a change into effect. `{}` is no action. Left out, the table of costs
                        decides.
                      nullable: true
                      properties:
                        drain:
                          description: Whether to drain the node first.
                          type: boolean
                        reboot:
                          description: Whether to drain and reboot.
                          type: boolean
                        reload:
                          description: Units to reload. One that cannot reload is restarted.
                          items:
                            pattern: >-
                              ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                            type: string
                          type: array
                        restart:
                          description: Units to restart.
                          items:
                            pattern: >-
                              ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                            type: string
                          type: array
                      type: object
                    path:
                      description: An absolute path.
                      maxLength: 4095
                      pattern: ^(/(\.?[^/.\p{Cc}]|\.\.[^/\p{Cc}])[^/\p{Cc}]*)+$
                      type: string
                    secret:
                      description: "In place of `text`: the value of a Secret in `refit-system`."
                      nullable: true
                      properties:
                        key:
                          description: The key in its `data`.
                          maxLength: 253
                          minLength: 1
                          type: string
                        name:
                          description: The Secret's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                        version:
                          description: "Set by the agent, in a rendered config only: which copy of the value."
                          nullable: true
                          type: string
                      required:
                      - key
                      - name
                      type: object
                    template:
                      description: "In place of `text`: Jinja, which each node fills in from `node.name`, `node.address`, `node.arch`, `node.labels` and `node.annotations`."
                      nullable: true
                      type: string
                    text:
                      description: The contents, exactly as written.
                      nullable: true
                      type: string
                    user:
                      description: The owner, by name or number. The default is root.
                      maximum: 4294967294.0
                      minimum: 0.0
                      nullable: true
                      pattern: ^[A-Za-z0-9_@$][A-Za-z0-9._@$-]*$
                      x-kubernetes-int-or-string: true
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - message: "give the file either text or absent: true, or else a template, a secret or a download"
                    rule: "(has(self.text) ? 1 : 0) + (has(self.template) ? 1 : 0) + (has(self.secret) ? 1 : 0) + (has(self.download) ? 1 : 0) + (has(self.absent) && self.absent ? 1 : 0) == 1"
                  - message: mode, user and group do not go with block or absent
                    rule: "!(has(self.block) || has(self.absent) && self.absent) || !(has(self.mode) || has(self.user) || has(self.group))"
                  - message: a secret needs a whole file, not a block
                    rule: "!(has(self.block) && has(self.secret))"
                  - message: a download needs a whole file, not a block
                    rule: "!(has(self.block) && has(self.download))"
                maxItems: 10000
                type: array
              fips:
                description: "Refused if true: a running node cannot switch to FIPS mode."
                nullable: true
                type: boolean
              ignition:
                description: "Refused: it belongs under `spec.config.ignition`."
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: ignition belongs under spec.config; indent it one level more
                  rule: "false"
              kernelArguments:
                description: Arguments to add to the kernel's command line, in order.
                items:
                  type: string
                type: array
              kernelType:
                description: "`default`, or `realtime` for the distribution's real-time kernel."
                nullable: true
                type: string
              osImageURL:
                description: "Refused unless empty: Refit does not replace the operating system."
                nullable: true
                type: string
              packages:
                description: The distribution's packages, through apt.
                items:
                  properties:
                    absent:
                      description: The package must not be installed.
                      nullable: true
                      type: boolean
                    name:
                      description: As the node's package manager names it.
                      maxLength: 255
                      minLength: 1
                      type: string
                    onChange:
                      description: >-
                        What a change takes, besides what the package's own scripts do and what the
                        table of costs says.
                      nullable: true
                      properties:
                        drain:
                          description: Whether to drain the node first.
                          type: boolean
                        reboot:
                          description: Whether to drain and reboot.
                          type: boolean
                        reload:
                          description: Units to reload. One that cannot reload is restarted.
                          items:
                            pattern: >-
                              ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                            type: string
                          type: array
                        restart:
                          description: Units to restart.
                          items:
                            pattern: >-
                              ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                            type: string
                          type: array
                      type: object
                    version:
                      description: >-
                        The exact version. Left out, any that is installed stays, and otherwise the
                        newest is installed.
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: "give the package version or absent: true, not both"
                    rule: "!(has(self.version) && has(self.absent) && self.absent)"
                maxItems: 1000
                type: array
              passwd:
                description: "Refused: it belongs under `spec.config.passwd`."
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: passwd belongs under spec.config; indent it one level more
                  rule: "false"
              selector:
                description: "Accepted because published manifests have it. It has no effect, as upstream: pools choose nodes."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              storage:
                description: "Refused: it belongs under `spec.config.storage`."
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: storage belongs under spec.config; indent it one level more
                  rule: "false"
              systemd:
                description: "Refused: it belongs under `spec.config.systemd`."
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: systemd belongs under spec.config; indent it one level more
                  rule: "false"
              units:
                description: systemd units, which are started, restarted and stopped on the running node.
                items:
                  properties:
                    enabled:
                      description: "`true` enables and starts it, and `false` disables and stops it."
                      nullable: true
                      type: boolean
                    name:
                      description: The unit, with its type suffix.
                      maxLength: 255
                      pattern: >-
                        ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                      type: string
                    template:
                      description: "In place of `text`: Jinja, as for a file."
                      minLength: 1
                      nullable: true
                      type: string
                    text:
                      description: >-
                        The unit file. Left out, it is the one that the node has. A change restarts the
                        unit.
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give the unit text, enabled or both
                    rule: has(self.text) || has(self.template) || has(self.enabled)
                  - message: give the unit text or template, not both
                    rule: "!(has(self.text) && has(self.template))"
                maxItems: 10000
                type: array
            type: object
          status:
            default:
              observedGeneration: -1
            description: How far a MachineConfig has been rolled out.
            nullable: true
            properties:
              conditions:
                description: "`Ready`, `Reconciling` and `Stalled`."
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
                description: >-
                  The generation that the conditions describe. It is -1 until the agent has seen
                  the object, and on those that the agent generates.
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
        title: MachineConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
