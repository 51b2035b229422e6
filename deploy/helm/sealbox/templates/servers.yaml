{{- $name := include "sealbox.name" . }}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty .Values.service.tlsSecret)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{ include "sealbox.servers" . }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{ include "sealbox.servers" . }}
  template:
    metadata:
      labels: {{ include "sealbox.servers" . }}
      annotations: {{ merge (dict "sealbox.dev/policy-sha256" (sha256sum .Values.policy)) .Values.server.annotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false # a Service's variables could be taken for settings
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 80 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.server.nodeSelector }}
      tolerations: {{ toJson .Values.server.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "sealbox.servers" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: {{ required "set image.server to the server's image: see docs/deployment.md" .Values.image.server | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          securityContext: {{ include "sealbox.unprivileged" . }}
          resources: {{ toJson .Values.server.resources }}
          ports:
            - {name: api, containerPort: 8080}
            - {name: replicas, containerPort: 7401}
            - {name: metrics, containerPort: 9090} # no token guards it, so the Service leaves it out
          env:
            {{- include "sealbox.variables" . | trim | nindent 12 }}
          # The first box Pod may have to wait for a node and an image.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          # Through a short outage of the database callers get 503, not a refused connection.
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5} # for the Service to stop sending connections here
          volumeMounts:
            - {name: home, mountPath: /var/lib/sealbox}
            - {name: tmp, mountPath: /tmp}
            - {name: keys, mountPath: /etc/sealbox/keys, readOnly: true}
            {{- if .Values.policy }}
            - {name: policy, mountPath: /etc/sealbox/policy, readOnly: true}
            {{- end }}
            {{- if .Values.service.tlsSecret }}
            - {name: tls, mountPath: /etc/sealbox/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: home
          persistentVolumeClaim: {claimName: {{ .Values.storage.existingClaim | default $name | quote }}}
        - name: tmp
          emptyDir: {}
        - name: keys
          secret: {secretName: {{ include "sealbox.keys" . | quote }}, defaultMode: 288} # 0440
        {{- if .Values.policy }}
        - name: policy
          configMap: {name: {{ $name }}-policy}
        {{- end }}
        {{- with .Values.service.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{ include "sealbox.servers" . }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "sealbox.servers" . }}
  ports:
    - {name: {{ lower $scheme }}, port: {{ .Values.service.port }}, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "sealbox.servers" . }}
{{- if .Values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.cpuPercent }}}
  behavior:
    # A replica that goes takes its sandboxes' variables with it.
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
{{- with .Values.policy }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-policy
binaryData:
  policy.toml: {{ b64enc . }} # byte for byte, as receipts carry its digest
{{- end }}
{{- if not .Values.storage.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.storage.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.storage.size }}}
{{- end }}
