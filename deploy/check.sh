#!/usr/bin/env bash
# Checks each file in this directory with its validator. Needs Go, npm, docker-compose, promtool and systemd-analyze.
set -euo pipefail
cd "$(dirname "$0")"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# systemd-analyze needs the unit's program to exist. It exits with 0 after most warnings, so any output counts as a failure.
go build -o "$work/gavel" ../cmd/gavel
sed "s|/usr/local/bin/|$work/|" gavel.service >"$work/gavel.service"
complaints=$(systemd-analyze verify "$work/gavel.service" 2>&1) || true
if [ -n "$complaints" ]; then
  echo "$complaints"
  exit 1
fi

npx --yes dockerfile-utils@0.16.3 lint Dockerfile
docker-compose --file compose.yaml --profile command config --quiet
promtool check rules alerts.yaml
promtool test rules alerts_test.yaml
