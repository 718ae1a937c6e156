{{- if .Values.monitoring.grafanaDashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "evenkeel.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  evenkeel.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
