#!/usr/bin/env bash
# Builds the release for this machine, installs its Debian package, and runs the README's job with the installed program.
# Needs root on Debian for amd64, systemd-analyze, and the tools that .goreleaser.yaml needs. It removes the package
# afterwards, but not the user that the package made.
set -euo pipefail
cd "$(dirname "$0")/../.."

ONLY_LINUX_AMD64=1 goreleaser release --snapshot --clean
(cd dist && sha256sum --check SHA256SUMS)
[ "$(grep -c '\.jar$' dist/SHA256SUMS)" = 2 ]
job=$(sed -n 's|^go run ./cmd/gavel |gavel |p' README.md)

work=$(mktemp -d)
trap 'dpkg --purge gavel; rm -rf "$work"' EXIT
dpkg --install dist/gavel_*_linux_amd64.deb
[ "$(/usr/bin/gavel version | cut -d' ' -f2)" = "$(dpkg-query --show --showformat '${Version}' gavel)" ]
complaints=$(systemd-analyze verify gavel.service 2>&1)
[ -z "$complaints" ]
grep -q __start_gavel /usr/share/bash-completion/completions/gavel

# Take the docs from the archive, since slim systems leave out what a package has under /usr/share/doc.
tar -C "$work" --strip-components 1 --wildcards -xf dist/gavel_*_linux_amd64.tar.gz '*/docs'
cd "$work"
env -i PATH=/usr/bin:/bin sh -c "$job"
[ -s out/words/_SUCCESS ]
export LC_ALL=C
[ "$(cat out/words/part-*)" = "$(for page in docs/*.md; do wc -w <"$page"; done)" ]
