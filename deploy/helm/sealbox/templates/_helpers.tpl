{{- define "sealbox.name" -}}
{{ ternary .Release.Name (print .Release.Name "-sealbox") (contains "sealbox" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "sealbox.boxNamespace" -}}
{{- $own := list .Release.Namespace .Release.Name | uniq | join "-" | trunc 57 | printf "%s-boxes" }}
{{- .Values.box.existingNamespace | default $own }}
{{- end }}

{{- define "sealbox.keys" -}}
{{ .Values.keys.existingSecret | default (print (include "sealbox.name" .) "-keys") }}
{{- end }}

{{/* The labels that select the servers, the database and the boxes, each as one line. */}}
{{- define "sealbox.servers" -}}
{app.kubernetes.io/name: sealbox, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "sealbox.database" -}}
{app.kubernetes.io/name: sealbox-postgres, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "sealbox.boxes" -}}
{app.kubernetes.io/name: sealbox-box, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "sealbox.unprivileged" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{/* What the kubernetes backend reads. */}}
{{- define "sealbox.boxConfig" -}}
{{- $config := omit .Values.box "existingNamespace" | deepCopy }}
{{- $_ := set $config "namespace" (include "sealbox.boxNamespace" .) }}
{{- $_ = set $config "image" (required "set image.box to the box image: see docs/deployment.md" .Values.image.box) }}
{{- $_ = set $config "imagePullPolicy" .Values.image.pullPolicy }}
{{- $_ = set $config "imagePullSecrets" .Values.image.pullSecrets }}
{{- $_ = set $config "labels" (merge (include "sealbox.boxes" . | fromYaml) .Values.box.labels) }}
{{- toJson $config }}
{{- end }}

{{/* A variable's value. Kubernetes would expand $(NAME) in it, and Helm writes a large number as 1e+06. */}}
{{- define "sealbox.literal" -}}
{{- $text := . }}
{{- if kindIs "slice" . }}{{ $text = join "," . }}{{ else if not (kindIs "string" .) }}{{ $text = toJson . }}{{ end }}
{{- replace "$" "$$" $text | quote }}
{{- end }}
