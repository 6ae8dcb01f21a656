apiVersion: 1
providers:
  - name: truckroll
    options:
      path: /etc/grafana/dashboards
