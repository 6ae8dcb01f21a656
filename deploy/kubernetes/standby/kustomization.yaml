apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - leader.yaml

replicas:
  - { name: truckroll, count: 2 }

patches:
  - path: statefulset.yaml

configMapGenerator:
  - name: truckroll-store
    literals:
      - TRUCKROLL_STORE__URL=postgresql://truckroll@postgres:5432/truckroll
      - TRUCKROLL_STORE__PASSWORD_FILE=/etc/truckroll-secrets/store-password
