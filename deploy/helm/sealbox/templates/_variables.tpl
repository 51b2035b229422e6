{{/* The servers' environment. `sealbox token` reads it too, under kubectl exec. */}}
{{- define "sealbox.variables" -}}
{{- $name := include "sealbox.name" . }}
- {name: SEALBOX_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
- {name: SEALBOX_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: SEALBOX_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: SEALBOX_REPLICA_LISTEN, value: "[$(POD_IP)]:7401"}
{{- if .Values.database.existingSecret }}
- {name: SEALBOX_DATABASE, valueFrom: {secretKeyRef: {name: {{ quote .Values.database.existingSecret }}, key: url}}}
{{- else }}
- {name: SEALBOX_DATABASE, value: "postgres://sealbox@{{ .Values.database.clusterIP | default (print $name "-postgres") }}/postgres"}
- {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: {{ $name }}-postgres, key: password}}}
{{- end }}

{{- $all := dict
  "backend" "kubernetes"
  "kubernetes_boxes" (include "sealbox.boxConfig" .)
  "listen" ":8080"
  "metrics_listen" ":9090"
  "home" "/var/lib/sealbox"
  "keys" "/etc/sealbox/keys"
  "replica_key" "/etc/sealbox/keys/replica-key"
  "drain_timeout" (printf "%ds" (int .Values.drainSeconds)) }}
{{- if .Values.policy }}
  {{- $_ := set $all "policy" "/etc/sealbox/policy/policy.toml" }}
{{- end }}
{{- if .Values.service.tlsSecret }}
  {{- $_ := merge $all (dict "tls_cert" "/etc/sealbox/tls/tls.crt" "tls_key" "/etc/sealbox/tls/tls.key") }}
{{- end }}
{{- range $flag, $value := .Values.settings }}
  {{- $key := replace "-" "_" $flag }}
  {{- if or (hasKey $all $key) (has $key (list "database" "replica_listen")) }}
    {{- fail (printf "settings.%s is set by the chart, from its other values" $flag) }}
  {{- end }}
  {{- $_ := set $all $key $value }}
{{- end }}
{{- range $key, $value := $all }}
- {name: SEALBOX_{{ upper $key }}, value: {{ include "sealbox.literal" $value }}}
{{- end }}
{{- range .Values.server.env }}
- {{ toJson . }}
{{- end }}
{{- end }}
