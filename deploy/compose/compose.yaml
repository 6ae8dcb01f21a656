# Run ./make-secrets once, then: docker compose up --detach
# Every port is published on loopback only. MQTT_ADDRESS=0.0.0.0 opens the broker to probers on other machines.
name: truckroll

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local }

services:
  truckroll:
    <<: *service
    restart: always  # `docker compose kill --signal HUP` would switch off unless-stopped
    image: truckroll:0.2.0
    pull_policy: build
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    read_only: true
    cap_drop: [ALL]
    tmpfs: [/tmp]
    stop_grace_period: 1m
    depends_on: [mosquitto]
    ports: ["127.0.0.1:9870:9870"]
    secrets: [http-token, mqtt-password]
    volumes:
      - ./config:/etc/truckroll:ro
      - truckroll:/var/lib/truckroll

  mosquitto:
    <<: *service
    image: eclipse-mosquitto:2.0.20
    command: [sh, /etc/mosquitto-compose/start]
    stop_grace_period: 1m
    ports: ["${MQTT_ADDRESS:-127.0.0.1}:1883:1883"]
    secrets: [mqtt-password, mqtt-events-password]
    volumes:
      - ./mosquitto:/etc/mosquitto-compose:ro
      - ../../config/mosquitto.conf:/etc/mosquitto-shipped.conf:ro
      - mosquitto:/mosquitto/data

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [http-token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - ./titles.tmpl:/etc/alertmanager/titles.tmpl:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/truckroll.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    secrets: [grafana-password]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/truckroll.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/truckroll.yml:ro
      - ../grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  http-token: { file: secrets/http-token }
  mqtt-password: { file: secrets/mqtt-password }
  mqtt-events-password: { file: secrets/mqtt-events-password }
  grafana-password: { file: secrets/grafana-password }

volumes:
  truckroll:
  mosquitto:
  prometheus:
  alertmanager:
  grafana:
