#!/usr/bin/env bash
# Makes, in out/package, the parts of a release that are not the Go program. .goreleaser.yaml runs it.
set -euo pipefail
cd "$(dirname "$0")/../.."

rm -rf out/package
mkdir -p out/package/completions
for shell in bash zsh fish; do
  go run ./cmd/gavel completion "$shell" >"out/package/completions/gavel.$shell"
done
sed 's|/usr/local/bin/|/usr/bin/|' deploy/gavel.service >out/package/gavel.service

version=$(go run ./cmd/gavel version | cut -d' ' -f2)
mvn --batch-mode --quiet --file spark -Dmaven.test.skip package
mvn --batch-mode --quiet --file spark -Dmaven.test.skip -Pspark3 package
cp "spark/target/gavel-spark-$version-spark4.jar" "spark/target/spark3/gavel-spark-$version-spark3.jar" out/package/
