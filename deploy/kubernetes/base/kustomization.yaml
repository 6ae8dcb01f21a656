apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - service.yaml
  - servicemonitor.yaml

# A change to these files renames the ConfigMap, which restarts the pod.
configMapGenerator:
  - name: truckroll
    files:
      - truckroll.toml
      - nodes.csv

images:
  - name: truckroll
    newName: registry.example.net/truckroll
    newTag: 0.2.0
