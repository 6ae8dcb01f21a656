# For people and senders. Only the leader is ready, so only it is behind this name.
# It has no labels, or the ServiceMonitor would scrape the pods twice.
apiVersion: v1
kind: Service
metadata:
  name: truckroll-leader
spec:
  selector:
    app.kubernetes.io/name: truckroll
  ports:
    - { name: http, port: 9870, targetPort: http }
