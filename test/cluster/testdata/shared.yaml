box:
  sandboxesPerPod: 64
  hostUsers: true # this cluster's containerd cannot give a Pod a user namespace
  resources:
    limits: {memory: 3Gi}
