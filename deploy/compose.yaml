# Two replicas and their store. From this folder, with the three variables set:
#
#   docker compose up --build
#
# The replicas answer on ports 8787 and 8797; put a load balancer before them. This file has been
# checked with `docker compose config`, but has not been run.

x-replica: &replica
  build: ..
  restart: unless-stopped
  # Open streams get ten minutes to finish.
  stop_grace_period: 610s
  depends_on:
    valkey:
      condition: service_healthy
  environment:
    ANTHROPIC_API_KEY: ${UPSTREAM_KEY:?the key for the Claude API}
    WORKSPACE_KEY: ${WORKSPACE_KEY:?a key from dripgate key new}
    SHARED_STATE: redis://:${VALKEY_PASSWORD:?any long password}@valkey
  configs:
    - source: dripgate
      target: /etc/dripgate/dripgate.toml

services:
  one:
    <<: *replica
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["one:/var/lib/dripgate"]
  two:
    <<: *replica
    ports: ["127.0.0.1:8797:8787"]
    volumes: ["two:/var/lib/dripgate"]
  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    command: ["valkey-server", "--appendonly", "yes", "--requirepass", "${VALKEY_PASSWORD}"]
    volumes: ["valkey:/data"]
    healthcheck:
      test: ["CMD-SHELL", "valkey-cli ping | grep -q NOAUTH"]
      interval: 1s

configs:
  dripgate:
    content: |
      listen = "0.0.0.0:8787"
      data_dir = "/var/lib/dripgate"
      shared_state = { env = "SHARED_STATE" }

      [upstreams.main]
      key = { env = "ANTHROPIC_API_KEY" }

      [orgs.acme]
      tier = "start"

      [orgs.acme.workspaces.main]
      keys = [{ env = "WORKSPACE_KEY" }]

# Each replica has a ledger of its own.
volumes:
  one:
  two:
  valkey:
