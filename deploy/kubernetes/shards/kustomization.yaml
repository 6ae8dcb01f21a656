apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base

# To add a shard: raise the count, add it to the members in common.env, and give it a settings file and a node table.
replicas:
  - { name: truckroll, count: 2 }

patches:
  - path: statefulset.yaml

configMapGenerator:
  - name: truckroll-common
    envs: [common.env]
  - name: truckroll
    behavior: replace
    files:
      - truckroll-0.toml
      - truckroll-1.toml
      - north.csv
      - south.csv
