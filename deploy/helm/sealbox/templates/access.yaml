{{- $name := include "sealbox.name" . }}
{{- $boxes := include "sealbox.boxNamespace" . }}
{{- if not .Values.box.existingNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $boxes }}
  labels:
    pod-security.kubernetes.io/enforce: {{ ternary "privileged" "baseline" (gt (int .Values.box.sandboxesPerPod) 1) }}
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-boxes
  namespace: {{ $boxes }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  # A box logs its public key.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-replicas
rules:
  # To tell a replica that is gone from one that is slow.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
{{- range $role, $namespace := dict "boxes" $boxes "replicas" .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-{{ $role }}
  namespace: {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
