# Written by `cargo xtask generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigurations.operator.openshift.io
spec:
  group: operator.openshift.io
  names:
    kind: MachineConfiguration
    plural: machineconfigurations
    singular: machineconfiguration
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: Cluster-wide settings for updates of nodes.
        properties:
          spec:
            description: Cluster-wide settings. Only the object named `cluster` is read.
            properties:
              logLevel:
                description: Accepted for upstream's manifests. It has no effect.
                nullable: true
                type: string
              managementState:
                description: Accepted for upstream's manifests. It has no effect.
                nullable: true
                type: string
              nodeDisruptionPolicy:
                default: {}
                description: What to do, in place of a reboot, when certain things change.
                properties:
                  files:
                    description: Rules for a path and all below it. The longest path wins.
                    items:
                      properties:
                        actions:
                          description: What to do, in order.
                          items:
                            properties:
                              reload:
                                description: The unit to reload.
                                nullable: true
                                properties:
                                  serviceName:
                                    description: The unit, with its type suffix.
                                    pattern: >-
                                      ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                                    type: string
                                required:
                                - serviceName
                                type: object
                              restart:
                                description: The unit to restart.
                                nullable: true
                                properties:
                                  serviceName:
                                    description: The unit, with its type suffix.
                                    pattern: >-
                                      ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                                    type: string
                                required:
                                - serviceName
                                type: object
                              type:
                                description: What to do.
                                enum:
                                - Reboot
                                - None
                                - Drain
                                - DaemonReload
                                - Reload
                                - Restart
                                type: string
                            required:
                            - type
                            type: object
                            x-kubernetes-validations:
                            - message: >-
                                set reload.serviceName for type Reload and restart.serviceName for type
                                Restart, and for no other type
                              rule: >-
                                has(self.reload) == (self.type == 'Reload') && has(self.restart) == (self.type
                                == 'Restart')
                          maxItems: 10
                          type: array
                          x-kubernetes-validations:
                          - message: Reboot and None must each stand alone
                            rule: self.size() < 2 || !self.exists(a, a.type == 'Reboot' || a.type == 'None')
                        path:
                          description: A file or a directory, with no globs.
                          type: string
                      required:
                      - actions
                      - path
                      type: object
                    maxItems: 50
                    type: array
                  sshkey:
                    description: The rule for SSH keys and password hashes.
                    nullable: true
                    properties:
                      actions:
                        description: What to do, in order.
                        items:
                          properties:
                            reload:
                              description: The unit to reload.
                              nullable: true
                              properties:
                                serviceName:
                                  description: The unit, with its type suffix.
                                  pattern: >-
                                    ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                                  type: string
                              required:
                              - serviceName
                              type: object
                            restart:
                              description: The unit to restart.
                              nullable: true
                              properties:
                                serviceName:
                                  description: The unit, with its type suffix.
                                  pattern: >-
                                    ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                                  type: string
                              required:
                              - serviceName
                              type: object
                            type:
                              description: What to do.
                              enum:
                              - Reboot
                              - None
                              - Drain
                              - DaemonReload
                              - Reload
                              - Restart
                              type: string
                          required:
                          - type
                          type: object
                          x-kubernetes-validations:
                          - message: >-
                              set reload.serviceName for type Reload and restart.serviceName for type
                              Restart, and for no other type
                            rule: >-
                              has(self.reload) == (self.type == 'Reload') && has(self.restart) == (self.type
                              == 'Restart')
                        maxItems: 10
                        type: array
                        x-kubernetes-validations:
                        - message: Reboot and None must each stand alone
                          rule: self.size() < 2 || !self.exists(a, a.type == 'Reboot' || a.type == 'None')
                    required:
                    - actions
                    type: object
                  units:
                    description: Rules for a unit and its drop-ins.
                    items:
                      properties:
                        actions:
                          description: What to do, in order.
                          items:
                            properties:
                              reload:
                                description: The unit to reload.
                                nullable: true
                                properties:
                                  serviceName:
                                    description: The unit, with its type suffix.
                                    pattern: >-
                                      ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                                    type: string
                                required:
                                - serviceName
                                type: object
                              restart:
                                description: The unit to restart.
                                nullable: true
                                properties:
                                  serviceName:
                                    description: The unit, with its type suffix.
                                    pattern: >-
                                      ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                                    type: string
                                required:
                                - serviceName
                                type: object
                              type:
                                description: What to do.
                                enum:
                                - Reboot
                                - None
                                - Drain
                                - DaemonReload
                                - Reload
                                - Restart
                                type: string
                            required:
                            - type
                            type: object
                            x-kubernetes-validations:
                            - message: >-
                                set reload.serviceName for type Reload and restart.serviceName for type
                                Restart, and for no other type
                              rule: >-
                                has(self.reload) == (self.type == 'Reload') && has(self.restart) == (self.type
                                == 'Restart')
                          maxItems: 10
                          type: array
                          x-kubernetes-validations:
                          - message: Reboot and None must each stand alone
                            rule: self.size() < 2 || !self.exists(a, a.type == 'Reboot' || a.type == 'None')
                        name:
                          description: The unit, with its type suffix.
                          pattern: >-
                            ^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$
                          type: string
                      required:
                      - actions
                      - name
                      type: object
                    maxItems: 50
                    type: array
                type: object
              operatorLogLevel:
                description: Accepted for upstream's manifests. It has no effect.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: MachineConfiguration
        type: object
    served: true
    storage: true
