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
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Files, units, SSH keys and kernel arguments for the nodes of each pool that
          selects it.
        properties:
          spec:
            properties:
              baseOSExtensionsContainerImage:
                description: "Refused unless empty: Refit installs no packages."
                nullable: true
                type: string
              config:
                description: An Ignition config, of version 2.0 to 2.2 or 3.0 to 3.5.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              extensions:
                description: "Refused unless empty: Refit installs no packages."
                items:
                  type: string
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
                description: "Refused unless empty or `default`: Refit does not replace the kernel."
                nullable: true
                type: string
              osImageURL:
                description: "Refused unless empty: Refit does not replace the operating system."
                nullable: true
                type: string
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
            type: object
        required:
        - spec
        title: MachineConfig
        type: object
    served: true
    storage: true
