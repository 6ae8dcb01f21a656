global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: truckroll
    authorization:
      credentials_file: /run/secrets/http-token
    static_configs:
      - targets: ["truckroll:9870"]
