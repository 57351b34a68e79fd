# A cluster on one machine. See docs/administrator/installing.md.
name: haustra

x-haustra: &haustra
  image: haustra:cpu
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  env_file:
    - path: haustra.env
      required: false
  environment:
    HAUSTRA_DATABASE_URL: postgresql://haustra:${POSTGRES_PASSWORD:?set it in docker/.env}@postgres:5432/haustra
    HAUSTRA_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in docker/.env}@redis:6379/0
    # Plain HTTP is served only while the port is published on loopback.
    HAUSTRA_HTTP_PUBLISHED_HOST: ${HTTP_ADDRESS:-127.0.0.1}
  volumes:
    - data:/data
    - cache:/home/haustra/.cache
  networks: [default, private]
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    shm_size: 256m
    environment:
      POSTGRES_USER: haustra
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    # A failed statement's details may quote a patient's name.
    command: [postgres, -c, log_error_verbosity=terse, -c, log_min_error_statement=panic]
    volumes:
      - database:/var/lib/postgresql/data
    networks: [private]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, haustra]
      interval: 5s
      start_period: 1m

  redis:
    image: redis:7-bookworm
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in docker/.env}
    # It holds only wake-ups and a cache, so nothing is saved and anything may be evicted.
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?set it in docker/.env}
      - --save
      - ""
      - --maxmemory
      - 512mb
      - --maxmemory-policy
      - allkeys-lru
    networks: [private]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s

  server:
    <<: *haustra
    command: [serve]
    ports:
      - ${DICOM_ADDRESS:-127.0.0.1}:11112:11112
      - ${HTTP_ADDRESS:-127.0.0.1}:8780:8780
    healthcheck:
      test: [CMD, haustra, probe, server]
      timeout: 20s
      start_period: 2m

  worker:
    <<: *haustra
    command: [worker]
    healthcheck:
      test: [CMD, haustra, probe, worker]
      timeout: 20s
      start_period: 5m

networks:
  private:
    internal: true

volumes:
  cache:
  data:
  database:
