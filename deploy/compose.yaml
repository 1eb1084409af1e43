# The service with PostgreSQL. docs/cameras/deploy.md has the steps that create .env and cameras.toml.
name: facespan

services:
  facespan:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: ["--cameras", "/run/secrets/cameras"]
    environment:
      FACESPAN_GALLERY: postgresql://facespan@postgres/facespan
      FACESPAN_TOKEN: ${FACESPAN_TOKEN:?set it in .env}
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      TZ: ${TZ:?set it in .env, because attendance is by local day}
    secrets: [cameras]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["cache:/cache"]
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 30s

  postgres:
    image: pgvector/pgvector:pg17
    user: postgres
    environment:
      POSTGRES_USER: facespan
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that initializes the database listens only on a socket.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "facespan"]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

secrets:
  cameras:
    file: cameras.toml

volumes:
  cache:
  postgres:
