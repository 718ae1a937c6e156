{{- if .Values.monitoring.prometheusOperator }}
# Its name becomes the `job` label that the alerts select.
apiVersion: v1
kind: Service
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "evenkeel.labels" . | nindent 4 }}
  ports:
    - name: https
      port: {{ include "evenkeel.port" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "evenkeel.labels" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      # Keeps the metrics' own `service` label, which names an AWS service.
      honorLabels: true
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        # Each replica signs its own certificate.
        insecureSkipVerify: true
{{- end }}
