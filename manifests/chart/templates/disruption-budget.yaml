apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "evenkeel.labels" . | nindent 6 }}
