#!/bin/sh
# A server must not outlive its program. An upgrade stops nothing, and a unit in /etc is not the package's to stop.
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ] && [ ! -e /etc/systemd/system/gavel.service ]; then
  systemctl disable --now gavel
fi
