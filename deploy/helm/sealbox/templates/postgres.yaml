{{- if not .Values.database.existingSecret }}
{{- $name := print (include "sealbox.name" .) "-postgres" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  annotations: {helm.sh/resource-policy: keep}
{{- with lookup "v1" "Secret" .Release.Namespace $name }}
data: {{ toJson .data }}
{{- else }}
data:
  password: {{ randAlphaNum 40 | b64enc }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  {{- with .Values.database.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{ include "sealbox.database" . }}
  ports: [{name: postgres, port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{ include "sealbox.database" . }}
  template:
    metadata:
      labels: {{ include "sealbox.database" . }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: {{ quote .Values.database.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - sh
            - -ec
            - |
              cd /data
              # A first start that is cut short leaves no half-made database.
              if [ ! -d sealbox ]; then
                rm -rf new
                initdb -D new -U sealbox -E UTF8 --no-locale -A scram-sha-256 --pwfile /etc/sealbox/password
                echo 'host all all all scram-sha-256' >>new/pg_hba.conf
                mv new sealbox
              fi
              exec postgres -D sealbox -h '*' -k '' -c max_connections=400
          securityContext: {{ include "sealbox.unprivileged" . }}
          resources: {{ toJson .Values.database.resources }}
          readinessProbe:
            exec:
              command: [pg_isready, -h, 127.0.0.1, -U, sealbox, -d, postgres]
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: password, mountPath: /etc/sealbox, readOnly: true}
      volumes:
        - name: password
          secret: {secretName: {{ $name }}, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.database.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.database.size }}}
{{- end }}
