{{- if not .Values.keys.existingSecret }}
{{- $name := include "sealbox.keys" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  annotations: {helm.sh/resource-policy: keep}
{{- with lookup "v1" "Secret" .Release.Namespace $name }}
data: {{ toJson .data }}
{{- else }}
data:
  key-1.pem: {{ printf "Created: %s\n%s" (dateInZone "2006-01-02T15:04:05Z" now "UTC") (genPrivateKey "ecdsa") | b64enc }}
  replica-key: {{ randBytes 32 | b64enc }}
{{- end }}
{{- end }}
