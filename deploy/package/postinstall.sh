#!/bin/sh
# The unit runs as this user. Nothing is started, since a server needs its settings and keys first.
set -e
if [ "$1" = configure ] && ! getent passwd gavel >/dev/null; then
  useradd --system --no-create-home --home-dir /var/lib/gavel --shell /usr/sbin/nologin gavel
fi
