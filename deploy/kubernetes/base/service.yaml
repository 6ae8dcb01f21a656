apiVersion: v1
kind: Service
metadata:
  name: truckroll
  labels:
    app.kubernetes.io/name: truckroll
spec:
  clusterIP: None
  # The console and the metrics matter most while the daemon is not ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: truckroll
  ports:
    - { name: http, port: 9870, targetPort: http }
