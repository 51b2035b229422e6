{{- if .Values.networkPolicy.enabled }}
{{- $name := include "sealbox.name" . }}
# A box can open no connection, and takes only its server's.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-boxes
  namespace: {{ include "sealbox.boxNamespace" . }}
spec:
  podSelector:
    matchLabels: {{ include "sealbox.boxes" . }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7400}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
          podSelector:
            matchLabels: {{ include "sealbox.servers" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
spec:
  podSelector:
    matchLabels: {{ include "sealbox.servers" . }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{port: 9090}]
      from: {{ toJson . }}
    {{- end }}
    - ports: [{port: 7401}]
      from:
        - podSelector:
            matchLabels: {{ include "sealbox.servers" . }}
{{- if not .Values.database.existingSecret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-postgres
spec:
  podSelector:
    matchLabels: {{ include "sealbox.database" . }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 5432}]
      from:
        - podSelector:
            matchLabels: {{ include "sealbox.servers" . }}
{{- end }}
{{- end }}
