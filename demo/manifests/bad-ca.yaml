apiVersion: machineconfiguration.openshift.io/v1
kind: KubeletConfig
metadata: {name: bad-ca}
spec:
  machineConfigPoolSelector:
    matchLabels: {pools.operator.machineconfiguration.openshift.io/worker: ""}
  kubeletConfig:
    authentication:
      x509: {clientCAFile: /etc/kubernetes/pki/typo.crt}
