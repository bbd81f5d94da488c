# Three secured servers on one machine. In this folder:
#
#   docker compose build gavel
#   docker compose run --rm gavel credentials init /etc/gavel/keys gavel-1 gavel-2 gavel-3    (once)
#   docker compose up -d
#   docker compose run --rm gavel member list
#
# The console is at https://localhost:7600. One volume holds every key, which suits a trial and not production.
name: gavel

x-image: &image
  image: gavel:local
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-server: &server
  <<: *image
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    GAVEL_JOIN: gavel-1:7600,gavel-2:7600,gavel-3:7600
    GAVEL_EXPECT: "3"
    GAVEL_CREDENTIALS: /etc/gavel/keys/server

services:
  gavel-1:
    <<: *server
    command: [server, --bind, "gavel-1:7600"]
    volumes: ["data-1:/var/lib/gavel", "keys:/etc/gavel:ro"]
    ports: ["127.0.0.1:7600:7600"]
  gavel-2:
    <<: *server
    command: [server, --bind, "gavel-2:7600"]
    volumes: ["data-2:/var/lib/gavel", "keys:/etc/gavel:ro"]
    ports: ["127.0.0.1:7610:7600"]
  gavel-3:
    <<: *server
    command: [server, --bind, "gavel-3:7600"]
    volumes: ["data-3:/var/lib/gavel", "keys:/etc/gavel:ro"]
    ports: ["127.0.0.1:7620:7600"]
  gavel:
    <<: *image
    profiles: [command]
    # Only this service builds the image, which the servers share.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      GAVEL_SERVERS: gavel-1:7600,gavel-2:7600,gavel-3:7600
      GAVEL_CREDENTIALS: /etc/gavel/keys/admin
    volumes: ["keys:/etc/gavel"]

volumes:
  keys:
  data-1:
  data-2:
  data-3:
