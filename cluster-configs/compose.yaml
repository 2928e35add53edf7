# Rayflow and PostgreSQL on one machine. See docs/deploying.md.
name: rayflow

services:
  rayflow:
    build:
      context: ..
      dockerfile: cluster-configs/Dockerfile
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    shm_size: 4gb  # Ray's object store.
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      RAYFLOW_DATABASE_URL: postgresql://rayflow:${POSTGRES_PASSWORD:?choose one of letters and digits}@postgres/rayflow
      RAYFLOW_ADMIN_PASSWORD: ${RAYFLOW_ADMIN_PASSWORD:-}
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ${DAGS:?give the absolute path of your DAG folder}:/dags:ro
      - home:/home/rayflow/.rayflow  # Logs, large XComs, snapshots of the DAGs, and the encryption key.
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8080/api/v2/monitor/health"]
      start_period: 1m

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: rayflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one of letters and digits}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=rayflow]
      interval: 2s
      retries: 30

volumes:
  home:
  database:
