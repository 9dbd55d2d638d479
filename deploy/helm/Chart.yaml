apiVersion: v2
name: refit
description: Manages the operating system configuration of Kubernetes nodes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
