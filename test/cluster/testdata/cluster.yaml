# What an operator's cluster would provide.
apiVersion: v1
kind: Namespace
metadata:
  name: sealbox
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: ordinary}
handler: runc
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: home}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteMany]
  hostPath: {path: /var/lib/volumes/home}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: postgres}
spec:
  capacity: {storage: 20Gi}
  accessModes: [ReadWriteOnce]
  hostPath: {path: /var/lib/volumes/postgres}
