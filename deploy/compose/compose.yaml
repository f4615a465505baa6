# The three services, RabbitMQ, PostgreSQL and sample orders. Start them with `deploy/up`.
name: recheck

x-recheck: &recheck
  image: ${RECHECK_IMAGE:-recheck:local}
  pull_policy: never
  volumes:
    - ./recheck.toml:/etc/recheck/recheck.toml:ro
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 15s

x-service: &service
  <<: *recheck
  restart: unless-stopped
  depends_on:
    setup: { condition: service_completed_successfully }

x-amqp: &amqp amqp://recheck:${RABBITMQ_PASSWORD:?run deploy/up}@rabbitmq
x-shop-db: &shop-db postgres://postgres:${POSTGRES_PASSWORD:?run deploy/up}@postgres/shop
x-billing-db: &billing-db postgres://postgres:${POSTGRES_PASSWORD}@postgres/billing
x-ledger: &ledger postgres://postgres:${POSTGRES_PASSWORD}@postgres/ledger

services:
  rabbitmq:
    image: ${RABBITMQ_IMAGE:-rabbitmq:4}
    hostname: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: recheck
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD}
    volumes:
      - broker:/var/lib/rabbitmq
    healthcheck:
      # Avoids rabbitmq-diagnostics: run before the server starts, it creates a root-owned Erlang cookie.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 2s
      start_period: 2m

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - databases:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      start_period: 2m

  setup:
    <<: *recheck
    command: [setup]
    healthcheck: { disable: true }
    environment:
      AMQP_URL: *amqp
      SHOP_DB: *shop-db
      BILLING_DB: *billing-db
      LEDGER_URL: *ledger
    depends_on:
      rabbitmq: { condition: service_healthy }
      postgres: { condition: service_healthy }

  samples:
    image: ${POSTGRES_IMAGE:-postgres:17}
    command:
      - psql
      - *shop-db
      - --command
      - >-
        INSERT INTO orders (sku, amount) SELECT 'sku-' || n, 100 * n FROM generate_series(1, 100) n
        WHERE NOT EXISTS (SELECT FROM orders)
    depends_on:
      setup: { condition: service_completed_successfully }

  producer:
    <<: *service
    command: [producer, shop]
    environment:
      AMQP_URL: *amqp
      SHOP_DB: *shop-db
      SHOP_TOKEN: ${SHOP_TOKEN:?run deploy/up}
    depends_on:
      samples: { condition: service_completed_successfully }

  consumer:
    <<: *service
    command: [consumer, billing]
    environment:
      AMQP_URL: *amqp
      BILLING_DB: *billing-db

  callback:
    <<: *service
    command: [callback]
    environment:
      AMQP_URL: *amqp
      LEDGER_URL: *ledger
      SHOP_TOKEN: ${SHOP_TOKEN}
      RECHECK_TOKEN: ${RECHECK_TOKEN:?run deploy/up}
    networks: [default, admin]
    ports:
      # A port range, so that the service can have several replicas.
      - 127.0.0.1:${RECHECK_PORTS:-7400-7409}:7400

networks:
  default: { internal: true }
  admin: {}

volumes:
  broker:
  databases:
