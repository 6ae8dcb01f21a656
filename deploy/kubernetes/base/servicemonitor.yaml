apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: truckroll
  labels:
    app.kubernetes.io/name: truckroll
spec:
  # The alert rules look for job="truckroll".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: truckroll
  endpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: { name: truckroll, key: http-token }
