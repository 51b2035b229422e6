image:
  server: localhost/sealbox:test
  box: localhost/sealbox-box:test
  pullPolicy: Never
server:
  resources:
    requests: {cpu: 100m}
box:
  runtimeClassName: ordinary
  resources:
    requests: {cpu: 10m}
    limits: {memory: 768Mi}
database:
  image: localhost/postgres:test
  clusterIP: 10.96.0.10 # this cluster has no DNS
