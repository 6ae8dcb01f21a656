# Each pod is the shard of its own name, and reads the settings file of that name.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: truckroll
spec:
  template:
    spec:
      containers:
        - name: truckroll
          args: [run, --config, /etc/truckroll/$(TRUCKROLL_SHARDS__NAME).toml]
          env:
            - name: TRUCKROLL_SHARDS__NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          envFrom:
            - configMapRef: { name: truckroll-common }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: truckroll
