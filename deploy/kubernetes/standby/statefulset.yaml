# Both pods have the same settings, and their state in PostgreSQL.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: truckroll
spec:
  # The standby is never ready, so a rolling update would wait for it for ever.
  updateStrategy: { type: OnDelete }
  # With no volume of its own, a pod can come back on any host.
  volumeClaimTemplates: null
  template:
    spec:
      containers:
        - name: truckroll
          envFrom:
            - configMapRef: { name: truckroll-store }
          # This is how soon the Service follows a takeover.
          readinessProbe: { periodSeconds: 3, failureThreshold: 2 }
      volumes:
        - name: state
          emptyDir: { sizeLimit: 1Gi }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: truckroll
