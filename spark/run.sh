#!/usr/bin/env bash
# Builds gavel and the jar, installs PySpark under spark/target, and runs one of the programs in python/.
# Needs Go, Maven, Java 17 and Python 3.10 or later. SPARK_LINE=3 chooses Spark 3.5.
# PYSPARK_VERSION runs the same jar on another release of that major version.
set -euo pipefail

case ${1:-} in
example | benchmark | functions | resubmission | connect | install) ;;
*)
  echo "usage: $0 example | benchmark [--help] [--smoke] [MEASURE...] | functions | resubmission [CASE...] | connect | install" >&2
  exit 2
  ;;
esac

cd "$(dirname "$0")"
root=${BUILD_ROOT:-$PWD/target}
case ${SPARK_LINE:-4} in
4) build=$root profile=-P-spark3 spark=4.3.0 scala=2.13 ;;
3) build=$root/spark3 profile=-Pspark3 spark=3.5.10 scala=2.12 ;;
*)
  echo "SPARK_LINE must be 3 or 4" >&2
  exit 2
  ;;
esac
spark=${PYSPARK_VERSION:-$spark}

echo "Installing PySpark $spark, if this is the first time."
[ -x "$build/venv/bin/pip" ] || python3 -m venv "$build/venv"
"$build/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile "pyspark==$spark"
[ "$1" != install ] || exit 0

echo "Building."
mvn --batch-mode --quiet "$profile" -Dbuild.root="$root" -Dmaven.test.skip package
if [ "$1" = connect ]; then
  "$build/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile "pyspark[connect]==$spark" \
    setuptools 'pandas<3' 'pyarrow<22'
  # Spark 3.5 comes without the server.
  [ "$scala" = 2.13 ] || mvn --batch-mode --quiet dependency:copy -Dartifact=org.apache.spark:spark-connect_2.12:3.5.7 \
    -DoutputDirectory="$(echo "$build"/venv/lib/*/site-packages/pyspark/jars)"
fi
if [ "$1" = benchmark ]; then
  # DuckDB generates the TPC tables. The queries are in Spark's tests, and both lines run the same ones.
  "$build/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
    duckdb==1.5.5 duckdb-extension-tpch==1.5.5 duckdb-extension-tpcds==1.5.5 pyarrow==21.0.0
  export GAVEL_TPC_CACHE=$root/tpc
  [ -f "$GAVEL_TPC_CACHE/spark-sql_2.13-tests.jar" ] || mvn --batch-mode --quiet dependency:copy -Dmdep.stripVersion \
    -Dartifact=org.apache.spark:spark-sql_2.13:4.3.0:jar:tests -DoutputDirectory="$GAVEL_TPC_CACHE"
fi
go build -o "$build/venv/bin/gavel" ../cmd/gavel

jars=("$build"/gavel-spark-*.jar)
export GAVEL_SPARK_JAR=${jars[0]} PATH=$build/venv/bin:$PATH SPARK_SCALA_VERSION=$scala
unset SPARK_HOME
program=$PWD/python/$1.py
cd "$OLDPWD" # Paths in the arguments are the caller's.
exec python3 "$program" "${@:2}"
