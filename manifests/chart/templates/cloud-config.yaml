{{- if .Values.cloudConfig }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
data:
  cloud.conf: {{ quote .Values.cloudConfig }}
{{- end }}
