autoscaling: {enabled: false}
settings: {max-queue: 2000000, preload: [numpy, pandas]}
service: {tlsSecret: own-tls}
keys: {existingSecret: own-keys}
storage: {existingClaim: own-claim}
database: {existingSecret: own-database}
networkPolicy: {metricsFrom: [{namespaceSelector: {}}]}
box:
  existingNamespace: own-boxes
  runtimeClassName: gvisor
  sandboxesPerPod: 64
  tolerations: [{key: sandbox, operator: Exists}]
  annotations: {note: '"$(PGPASSWORD)": x'}
