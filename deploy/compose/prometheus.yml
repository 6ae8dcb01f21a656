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
    # With http.cert_file, add these, and mount the authority's certificate:
    # scheme: https
    # tls_config: { ca_file: /etc/prometheus/truckroll-ca.pem, server_name: NAME_IN_THE_CERTIFICATE }
    authorization:
      credentials_file: /run/secrets/http-token
    static_configs:
      - targets: ["truckroll:9870"]
    file_sd_configs:
      - files: [more-targets.yml]  # standby.yaml mounts it
