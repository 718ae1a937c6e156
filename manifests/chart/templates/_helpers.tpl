{{- define "evenkeel.labels" -}}
app.kubernetes.io/name: evenkeel
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* The metadata of a namespaced object. */}}
{{- define "evenkeel.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "evenkeel.labels" . | nindent 2 }}
{{- end }}

{{- define "evenkeel.lease" -}}
{{- $own := printf "%s-service-controller" .Release.Name }}
{{- .Values.leaseName | default (eq .Values.mode "full" | ternary "cloud-controller-manager" $own) }}
{{- end }}

{{- define "evenkeel.port" -}}
{{- .Values.port | default (eq .Values.mode "full" | ternary 10258 10268) }}
{{- end }}

{{- define "evenkeel.controllers" -}}
{{- if eq .Values.mode "full" }}
  {{- .Values.instanceTags | empty | ternary "*" "*,tagging" }}
{{- else if or .Values.clusterCIDR .Values.instanceTags }}
  {{- fail "clusterCIDR and instanceTags need mode full" }}
{{- else }}
  {{- "service" }}
{{- end }}
{{- end }}

{{- define "evenkeel.tags" -}}
{{- $pairs := list }}
{{- range $key, $value := .Values.instanceTags }}
  {{- $pairs = append $pairs (printf "%s=%s" $key $value) }}
{{- end }}
{{- join "," $pairs }}
{{- end }}
