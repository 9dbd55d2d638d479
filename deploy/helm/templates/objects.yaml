{{- /* Each line of objects.jsonl is an object of `refit manifests` or of deploy/monitoring. */}}
{{- $values := .Values }}
{{- range $line := .Files.Lines "objects.jsonl" }}
{{- $object := mustFromJson $line }}
{{- $metadata := $object.metadata }}
{{- $wanted := true }}

{{- if has $object.kind (list "CustomResourceDefinition" "Namespace") }}
  {{- /* Deleting these would delete every pool, config and Secret. */}}
  {{- $_ := set $metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
  {{- if eq $object.kind "Namespace" }}
    {{- /* Helm needs the release's own namespace before it creates anything. */}}
    {{- $wanted = ne $metadata.name $.Release.Namespace }}
  {{- else if eq $object.spec.names.kind "ClusterOperator" }}
    {{- $wanted = $values.clusterOperatorCRD }}
  {{- end }}

{{- else if has $object.kind (list "PodMonitor" "PrometheusRule") }}
  {{- $own := get $values (untitle $object.kind) }}
  {{- $wanted = $own.enabled }}
  {{- $_ := merge $metadata.labels $own.labels }}

{{- else if has $object.kind (list "Deployment" "DaemonSet" "Job") }}
  {{- $pod := $object.spec.template.spec }}
  {{- $container := first $pod.containers }}
  {{- $image := $values.image }}
  {{- $version := ternary (print ":" $image.tag) (print "@" $image.digest) (empty $image.digest) }}
  {{- $_ := set $container "image" (print $image.repository $version) }}
  {{- $_ := set $container "imagePullPolicy" $image.pullPolicy }}
  {{- with $values.imagePullSecrets }}{{ $_ := set $pod "imagePullSecrets" . }}{{ end }}
  {{- if eq $object.kind "DaemonSet" }}
    {{- $_ := mergeOverwrite $container.resources $values.daemon.resources }}
    {{- with $values.daemon.tolerations }}{{ $_ := set $pod "tolerations" . }}{{ end }}
  {{- else }}
    {{- $_ := set $pod "tolerations" (concat $pod.tolerations $values.agent.tolerations) }}
  {{- end }}
  {{- if eq $object.kind "Deployment" }}
    {{- $_ := set $object.spec "replicas" $values.agent.replicas }}
    {{- include "refit.placeAgent" (dict "object" $object "agent" $values.agent) }}
    {{- $_ := mergeOverwrite $container.resources $values.agent.resources }}
    {{- with $values.agent.args }}{{ $_ := set $container "args" . }}{{ end }}
  {{- else if eq $object.kind "Job" }}
    {{- /* A Job's template cannot be changed, so an upgrade needs a Job of another name. */}}
    {{- $_ := set $metadata "name" (print "refit-setup-" (toJson $pod | sha256sum | trunc 8)) }}
  {{- end }}
{{- end }}

{{- if $wanted }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
