# Two daemons with their state in PostgreSQL, of which one leads.
# Run ./make-secrets, then: docker compose --file compose.yaml --file standby.yaml up --detach
x-on-postgresql: &on-postgresql
  depends_on: [postgres]
  secrets: [store-password]
  environment:
    TRUCKROLL_STORE__URL: postgresql://truckroll@postgres:5432/truckroll
    TRUCKROLL_STORE__PASSWORD_FILE: /run/secrets/store-password

services:
  truckroll: *on-postgresql

  truckroll-2:
    <<: *on-postgresql
    extends: { file: compose.yaml, service: truckroll }
    # The first service builds the image. Two builds of one name would collide.
    build: !reset null
    pull_policy: never
    ports: !override ["127.0.0.1:9871:9870"]
    volumes:
      - truckroll-2:/var/lib/truckroll

  postgres:
    image: postgres:17.6
    restart: unless-stopped
    security_opt: ["no-new-privileges:true"]
    logging: { driver: local }
    stop_grace_period: 1m
    secrets: [store-password]
    environment:
      POSTGRES_USER: truckroll
      POSTGRES_PASSWORD_FILE: /run/secrets/store-password
    volumes:
      - postgres:/var/lib/postgresql/data

  prometheus:
    volumes:
      - ./standby-targets.yml:/etc/prometheus/more-targets.yml:ro

secrets:
  store-password: { file: secrets/store-password }

volumes:
  truckroll-2:
  postgres:
