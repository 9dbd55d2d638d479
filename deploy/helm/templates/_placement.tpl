{{- /*
Keeps the agent's Deployment on the control plane, as `refit install` does. It changes `.object`.
`lookup` finds no nodes under `helm template`, so only `true` has an effect there.
*/}}
{{- define "refit.placeAgent" }}
{{- $role := "node-role.kubernetes.io/control-plane" }}
{{- $pod := .object.spec.template.spec }}
{{- $choice := toString .agent.controlPlaneOnly }}
{{- if ne $choice "false" }}
  {{- $nodes := (lookup "v1" "Node" "" "").items }}
  {{- /* The API server adds this one to every pod. */}}
  {{- $tolerations := append $pod.tolerations (dict "key" "node.kubernetes.io/not-ready" "operator" "Exists") }}
  {{- $usable := 0 }}
  {{- range $node := $nodes }}
    {{- $labels := $node.metadata.labels | default dict }}
    {{- $fits := and (hasKey $labels $role) (eq (get $labels "kubernetes.io/os") "linux") }}
    {{- range $taint := $node.spec.taints }}
      {{- $tolerated := eq $taint.effect "PreferNoSchedule" }}
      {{- range $tolerations }}
        {{- $hasKey := has (get . "key") (list "" $taint.key) }}
        {{- $hasEffect := has (get . "effect") (list "" $taint.effect) }}
        {{- $hasValue := or (eq (get . "operator") "Exists") (eq (toString (get . "value")) (get $taint "value")) }}
        {{- $tolerated = or $tolerated (and $hasKey $hasEffect $hasValue) }}
      {{- end }}
      {{- $fits = and $fits $tolerated }}
    {{- end }}
    {{- if $fits }}{{ $usable = add1 $usable }}{{ end }}
  {{- end }}

  {{- if and (eq $choice "true") $nodes (not $usable) }}
    {{- fail "agent.controlPlaneOnly is true, and no control-plane node can run the agent; add their taints to agent.tolerations, or set it to auto" }}
  {{- end }}
  {{- if or $usable (eq $choice "true") }}
    {{- $term := dict "matchExpressions" (list (dict "key" $role "operator" "Exists")) }}
    {{- $_ := set $pod.affinity.nodeAffinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (list $term)) }}
  {{- end }}
  {{- if $usable }}
    {{- $_ := set .object.spec "replicas" (min .agent.replicas $usable) }}
  {{- end }}
{{- end }}
{{- end }}
