apiVersion: v2
name: sealbox
description: A sandbox for Python that signs a receipt for every call
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
