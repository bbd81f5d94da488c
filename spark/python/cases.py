"""Applications that die and are resubmitted, each with the rows that it must end with. resubmission.py runs them."""

import functools
import json
import shutil
import signal
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import DataFrame, Observation, Window
from pyspark.sql import functions as F

import attempt
from attempt import Attempt, expect, ids

CHANGED = "spark.gavel.onChangedWrite"
CASES: list[Callable[[Attempt], None]] = []


def case(function: Callable[[Attempt], None]) -> Callable[[Attempt], None]:
    CASES.append(function)
    return function


def loader(app: Attempt, mode: str, by_name: bool) -> None:
    app.given("in/a.json", 1, 2)
    app.between("in/b.json", 3)
    inputs = app.files("in")
    rows = app.spark.read.json([str(file) for file in inputs]) if by_name else app.read("in")
    rows.withColumn("at", F.current_timestamp()).write.mode(mode).json(app.path("out"))
    app.read("out").write.mode("append").json(app.path("history"))
    app.dies()
    for file in inputs:
        file.unlink()
    expect(ids(app.read("out")), [1, 2, 3])
    expect(ids(app.read("history")), [1, 2, 3])


@case
def loader_overwrites(app: Attempt) -> None:
    loader(app, "overwrite", by_name=False)


@case
def loader_appends(app: Attempt) -> None:
    loader(app, "append", by_name=False)


@case
def loader_names_its_files(app: Attempt) -> None:
    loader(app, "append", by_name=True)


@case
def loader_dies_while_deleting(app: Attempt) -> None:
    app.given("in/a.json", 1)
    app.given("in/b.json", 2)
    write = functools.partial(app.read("in").write.mode("overwrite").json, app.path("out"))
    with app.stops("in/a.json", CHANGED):
        write()
    Path(app.path("in/a.json")).unlink(missing_ok=True)
    app.dies()
    with app.setting(CHANGED, "skip"):
        write()
    expect(ids(app.read("out")), [1, 2])


def update_through_a_copy(app: Attempt, delta: DataFrame) -> None:
    app.given("table/old.json", 1, 2)
    app.read("table").union(delta).write.mode("overwrite").json(app.path("tmp"))
    app.read("tmp").write.mode("overwrite").json(app.path("table"))
    if app.again:
        with app.stops("could not be made again"):
            app.read("tmp").write.json(app.path("other"))
    shutil.rmtree(app.path("tmp"))
    app.dies()
    expect(ids(app.read("table")), [1, 2, 3])


@case
def delta_from_files(app: Attempt) -> None:
    app.given("delta/a.json", 3)
    update_through_a_copy(app, app.read("delta"))


@case
def delta_from_the_driver(app: Attempt) -> None:
    update_through_a_copy(app, app.spark.createDataFrame([(3, 1)], "id long, p long"))


@case
def delta_through_tables(app: Attempt) -> None:
    table, tmp = app.table("t"), app.table("tmp")
    if not app.again:
        with app.setting("spark.gavel.job", "an earlier run"):
            app.spark.range(2).write.saveAsTable(table)
    app.spark.table(table).union(app.spark.range(5, 6)).write.mode("overwrite").saveAsTable(tmp)
    app.spark.table(tmp).write.mode("overwrite").saveAsTable(table)
    app.spark.sql(f"DROP TABLE {tmp}")
    app.dies()
    expect(ids(app.spark.table(table)), [0, 1, 5])


@case
def delta_through_a_checkpoint(app: Attempt) -> None:
    app.given("table/old.json", 1, 2)
    rows = app.read("table").union(app.spark.sql("SELECT 3L, 1L")).localCheckpoint()
    with app.stops("twice", CHANGED):
        rows.write.mode("overwrite").json(app.path("table"))
    app.dies()
    expect(ids(app.read("table")), [1, 2, 3])


@case
def delta_swapped_into_place(app: Attempt) -> None:
    app.given("table/old.json", 1, 2)

    def update() -> None:
        app.read("table").union(app.spark.sql("SELECT 3L, 1L")).write.json(app.path("tmp"))
        shutil.rmtree(app.path("table"))
        shutil.move(app.path("tmp"), app.path("table"))

    with app.stops("One is now", "Copy them back"):
        update()
    app.dies()
    shutil.copytree(app.path("table"), app.path("tmp"))
    update()
    expect(ids(app.read("table")), [1, 2, 3])


@case
def code_changes(app: Attempt) -> None:
    step = 10 if app.again else 1
    rows = app.spark.range(3)
    order = Window.partitionBy(F.col("id") > 9).orderBy(F.desc("id") if app.again else F.asc("id"))
    with app.setting("spark.gavel.codeVersion", str(step)):
        rows.select("id", F.row_number().over(order).alias("p")).write.mode("overwrite").json(app.path("window"))
        rows.select(F.udf(lambda n: n + step, "long")("id").alias("id")).write.mode("overwrite").json(app.path("udf"))
        narrow = (F.col("id") / 2).cast("double" if app.again else "long").cast("string")
        rows.select(narrow.alias("id")).write.mode("overwrite").csv(app.path("cast"))
        rows.write.mode("overwrite").format("orc" if app.again else "parquet").save(app.path("format"))
    app.dies()
    expect(ids(app.read("window").where("p = 1")), [2])
    expect(ids(app.read("udf")), [10, 11, 12])
    expect(ids(app.spark.read.csv(app.path("cast")), "_c0"), ["0.0", "0.5", "1.0"])
    expect(ids(app.spark.read.orc(app.path("format"))), [0, 1, 2])


@case
def code_of_an_append_changes(app: Attempt) -> None:
    app.given("out/older.json", 9)
    write = app.spark.range(3).where(F.col("id") > int(app.again)).write.mode("append")
    with app.stops("constants", CHANGED):
        write.json(app.path("out"))
    app.dies()
    with app.setting(CHANGED, "replace"):
        write.json(app.path("out"))
    expect(ids(app.read("out")), [2, 9])


def generated_keys(app: Attempt, deleted_first: bool) -> None:
    keys = app.table("keys")
    if deleted_first:
        app.spark.sql(f"DROP TABLE IF EXISTS {keys}")
    app.spark.sql("SELECT uuid() AS id, id % 2 AS p FROM range(4)").write.mode("overwrite").partitionBy(
        "p"
    ).saveAsTable(keys)
    readers = {
        "pruned": app.spark.table(keys).where("p = 1").select("id"),
        "subquery": app.spark.sql(f"SELECT (SELECT max(id) FROM {keys}) AS id"),
        "cached": app.spark.table(keys).select("id").cache(),
    }
    for name, rows in readers.items():
        rows.write.mode("append" if name == "pruned" else "overwrite").json(app.path(name))
    app.dies()
    for name, rows in readers.items():
        expect(ids(app.spark.read.json(app.path(name))), ids(rows), name)


@case
def keys_are_kept(app: Attempt) -> None:
    generated_keys(app, deleted_first=False)


@case
def keys_are_made_again(app: Attempt) -> None:
    generated_keys(app, deleted_first=True)


@case
def random_split(app: Attempt) -> None:
    train, test = app.spark.range(100).randomSplit([0.5, 0.5])
    train.write.json(app.path("train"))
    app.dies()
    test.write.json(app.path("test"))
    expect(ids(app.read("train").union(app.read("test"))), list(range(100)))


def one_dataframe_twice(app: Attempt, rows: DataFrame) -> None:
    rows.write.mode("append").json(app.path("one"))
    app.dies()
    rows.write.mode("append").json(app.path("other"))
    expect(ids(app.spark.read.json(app.path("one"))), ids(app.spark.read.json(app.path("other"))))


@case
def cached_keys(app: Attempt) -> None:
    one_dataframe_twice(app, app.spark.sql("SELECT uuid() AS id FROM range(3)").cache())


@case
def shared_seed(app: Attempt) -> None:
    rows = app.spark.sql("SELECT uuid() AS id FROM range(4)")
    with app.stops("spark.gavel.redoRandomWrites"):
        one_dataframe_twice(app, rows)


@case
def shared_seed_with_the_setting(app: Attempt) -> None:
    with app.setting("spark.gavel.redoRandomWrites", str(app.again)):
        one_dataframe_twice(app, app.spark.sql("SELECT uuid() AS id FROM range(4)"))


def pages(app: Attempt, markers: bool) -> None:
    Path(app.path("")).mkdir(exist_ok=True)
    for page in range(4):
        marker = Path(app.path(f"done-{page}"))
        if not (markers and marker.exists()):
            rows = app.spark.createDataFrame([(page, 0)], "id long, p long").withColumn("at", F.current_timestamp())
            rows.write.mode("append").json(app.path("out"))
            marker.touch()
        if page == 1:
            app.dies()
    expect(ids(app.read("out")), [0, 1, 2, 3])


@case
def pages_from_the_start(app: Attempt) -> None:
    pages(app, markers=False)


@case
def pages_with_markers(app: Attempt) -> None:
    with app.stops(CHANGED):
        pages(app, markers=True)
    with app.setting(CHANGED, "run"):
        pages(app, markers=True)


@case
def days_with_markers(app: Attempt) -> None:
    for day in range(3):
        app.given(f"in/day={day}/a.json", day)
    for day in [1, 2] if app.again else [0]:
        app.read("in").where(f"day = {day}").write.mode("append").json(app.path("out"))
    app.dies()
    expect(ids(app.read("out")), [0, 1, 2])


@case
def dynamic_overwrite_is_corrected(app: Attempt) -> None:
    app.given("in/a.json", 1)
    app.between("in/a.json", 3)
    app.given("out/p=0/older.json", 8)
    write = app.read("in").write.mode("overwrite").option("partitionOverwriteMode", "dynamic").partitionBy("p")
    write.json(app.path("out"))
    app.dies()
    expect(ids(app.read("out")), [3, 8])


@case
def observation(app: Attempt) -> None:
    observed = Observation()
    rows = app.spark.range(100).observe(observed, F.count("id").alias("rows"), F.max(F.hex("id")).alias("last"))
    with app.runs_no_job():
        rows.groupBy((F.col("id") % 7).alias("id")).count().write.mode("overwrite").json(app.path("out"))
    expect(observed.get, {"rows": 100, "last": "F"})
    app.dies()


@case
def queries_of_every_kind_are_skipped(app: Attempt) -> None:
    app.given("in/a.json", 1, 2, 3)
    app.read("in").createOrReplaceTempView("source")
    if app.again:  # Spark numbers expressions, lambdas and common tables as it meets them.
        app.spark.sql("WITH c AS (SELECT transform(array(1), x -> x) AS a) SELECT nullif(a[0], 2) FROM c").collect()
    queries = [
        "WITH c AS (SELECT id, rand() AS r FROM source) SELECT a.id, a.r FROM c a JOIN c b USING (id) ORDER BY 1",
        "SELECT transform(array(id), x -> x + 1) AS a, nullif(id, 2) AS b, id BETWEEN 1 AND 2 AS c FROM source",
        "SELECT id, sum(id) OVER (PARTITION BY p ORDER BY id) AS s, current_date() AS d FROM source",
        "SELECT id FROM source s WHERE EXISTS (SELECT 1 FROM source t WHERE t.id > s.id) AND id IN (SELECT p FROM source)",
        "SELECT p, count(DISTINCT id) AS n, percentile(id, 0.5) AS m FROM source GROUP BY ROLLUP (p)",
        "SELECT e, from_json('{\"a\":1}', 'a int') AS j, map(1, x'0f') AS m FROM source LATERAL VIEW explode(array(1)) AS e",
        "SELECT * FROM source PIVOT (max(id) FOR p IN (0, 1)) UNION SELECT * FROM VALUES (1, 2) LIMIT 5",
        "SELECT to_date('2026-01-02') + INTERVAL 1 DAY AS d, base64(cast(id AS string)) AS b, 1.5 * id AS x FROM source",
    ]
    frames = [app.spark.sql(query) for query in queries]
    frames.append(app.read("in").select(F.udf(lambda n: n + 1, "long")("id").alias("id"), F.rand().alias("r")))
    with app.runs_no_job(), app.setting("spark.sql.shuffle.partitions", "3" if app.again else "2"):
        for number, rows in enumerate(frames):
            rows.write.mode("append").json(app.path(f"out{number}"))
    app.dies()


@case
def truncate_and_insert(app: Attempt) -> None:
    table = app.table("t")
    app.spark.sql(f"CREATE TABLE IF NOT EXISTS {table} (id LONG, p LONG) USING parquet PARTITIONED BY (p)")
    app.spark.sql(f"TRUNCATE TABLE {table}")
    app.spark.sql(f"INSERT INTO {table} SELECT id, id % 2 FROM range(3)")
    app.dies()
    expect(ids(app.spark.table(table)), [0, 1, 2])


@case
def append_creates_the_table(app: Attempt) -> None:
    for start in (0, 3):
        rows = app.spark.range(start, start + 3).select((F.col("id") % 2).alias("p"), "id", F.rand().alias("r"))
        with app.runs_no_job():
            rows.write.mode("append").partitionBy("p").saveAsTable(app.table("t"))
    app.dies()
    expect(ids(app.spark.table(app.table("t"))), [0, 1, 2, 3, 4, 5])


@case
def insert_or_create(app: Attempt) -> None:
    app.given("in/a.json", 1, 2)
    app.between("in/b.json", 3)
    table, rows = app.table("t"), app.read("in").withColumn("at", F.current_timestamp())
    if app.spark.catalog.tableExists(table):
        rows.write.insertInto(table)
    else:
        rows.write.saveAsTable(table)
    app.dies()
    expect(ids(app.spark.table(table)), [1, 2, 3])


@case
def tables_are_created_once(app: Attempt) -> None:
    app.given("in/a.json", 1)
    app.between("in/b.json", 2)
    app.read("in").createOrReplaceTempView("source")
    names = [app.table(name) for name in ("managed", "external", "optional", "saved", "hive")]
    app.spark.sql(f"CREATE TABLE {names[0]} USING parquet PARTITIONED BY (p) AS SELECT * FROM source")
    app.spark.sql(f"CREATE TABLE {names[1]} USING json LOCATION '{app.path('external')}' AS SELECT * FROM source")
    app.spark.sql(f"CREATE TABLE IF NOT EXISTS {names[2]} USING orc AS SELECT * FROM source")
    app.read("in").write.saveAsTable(names[3])
    app.spark.sql(f"CREATE TABLE {names[4]} STORED AS parquet AS SELECT * FROM source")
    with app.runs_no_job():
        app.spark.range(2).write.saveAsTable(app.table("unchanged"))
    app.dies()
    for name in names:
        expect(ids(app.spark.table(name)), [1, 2], name)
    with app.stops("TABLE_OR_VIEW_ALREADY_EXISTS"):
        app.spark.range(2).write.saveAsTable(app.table("unchanged"))


@case
def new_rows_and_their_audit(app: Attempt) -> None:
    app.given("table/old.json", 1)
    app.given("in/a.json", 1, 2)
    new = app.read("in").join(app.read("table"), "id", "anti")
    new.write.mode("append").json(app.path("table"))
    app.dies()
    with app.stops("made before that write"):
        new.write.json(app.path("audit"))
    expect(ids(app.read("table")), [1, 2])


@case
def database_as_source(app: Attempt) -> None:
    database = {"url": f"jdbc:derby:{app.path('db')};create=true", "dbtable": "t"}
    app.spark.range(2).write.format("jdbc").options(**database).mode("overwrite").save()
    rows = app.spark.read.format("jdbc").options(**database).load()
    rows.write.mode("append").json(app.path("same"))
    if app.again:
        app.spark.range(2, 3).write.format("jdbc").options(**database).mode("append").save()
    rows.write.mode("overwrite").json(app.path("changed"))
    app.dies()
    expect(ids(app.read("same")), [0, 1])
    expect(ids(app.read("changed")), [0, 1, 2])


@case
def value_read_before_a_skipped_write(app: Attempt) -> None:
    app.given("table/old.json", 1)
    before = app.read("table").count()
    with app.setting("spark.gavel.job", "its own, or the later cases would stop too"):
        app.spark.sql("SELECT 2 AS id").write.mode("append").json(app.path("table"))
        app.dies()
        with app.stops("before it came to that write", CHANGED):
            app.spark.createDataFrame([(before,)], "id long").write.json(app.path("audit"))


@case
def update_through_an_rdd(app: Attempt) -> None:
    app.given("table/old.json", 1)
    rows = app.spark.sparkContext.textFile(app.path("table")).map(lambda line: (json.loads(line)["id"] + 10,)).collect()
    with app.stops("twice"):
        app.spark.createDataFrame(rows, "id long").write.mode("overwrite").json(app.path("table"))
    app.dies()
    expect(ids(app.read("table")), [11])


@case
def sources_change_sides(app: Attempt) -> None:
    app.given("old/a.json", 1, 2)
    app.given("new/a.json", 2, 3)
    left, right = ("new", "old") if app.again else ("old", "new")
    app.read(left).subtract(app.read(right)).write.mode("overwrite").json(app.path("out"))
    app.dies()
    expect(ids(app.read("out")), [3])


@case
def same_rows_are_written_differently(app: Attempt) -> None:
    order = F.desc("id") if app.again else F.asc("id")
    app.spark.range(3).coalesce(1).sortWithinPartitions(order).write.mode("overwrite").csv(app.path("sorted"))
    with app.setting("spark.sql.session.timeZone", "Asia/Tokyo" if app.again else "UTC"):
        app.spark.range(1).select(F.timestamp_seconds("id")).write.mode("overwrite").csv(app.path("zone"))
    app.dies()
    expect([row[0] for row in app.spark.read.csv(app.path("sorted")).collect()], ["2", "1", "0"])
    expect(ids(app.spark.read.csv(app.path("zone")), "_c0"), ["1970-01-01T09:00:00.000+09:00"])


@case
def cached_keys_from_a_function(app: Attempt) -> None:
    one_dataframe_twice(app, app.spark.range(2).select(F.udf(lambda: str(uuid.uuid4()))().alias("id")).cache())


@case
def appended_files_are_shipped(app: Attempt) -> None:
    with app.stops("may have been moved", "spark.gavel.onMissingOutput"):
        app.spark.range(2).write.mode("append").json(app.path("out"))
    for file in Path(app.path("out")).glob("part-*"):
        file.unlink()
    app.dies()


@case
def input_is_made_anew(app: Attempt) -> None:
    shutil.rmtree(app.path("in"), ignore_errors=True)
    app.put(f"in/{uuid.uuid4()}.json", 1)
    app.read("in").write.mode("overwrite").json(app.path("out"))
    app.dies()
    expect(ids(app.read("out")), [1])


@case
def table_is_altered_and_renamed(app: Attempt) -> None:
    altered, built, table = app.table("altered"), app.table("built"), app.table("t")
    app.spark.range(2).write.mode("overwrite").saveAsTable(altered)
    app.spark.sql(f"ALTER TABLE {altered} ADD COLUMNS (note STRING)")
    app.spark.sql(f"INSERT INTO {altered} VALUES (2, 'two')")
    app.spark.table(altered).write.mode("overwrite").saveAsTable(built)
    app.spark.sql(f"DROP TABLE IF EXISTS {table}")
    app.spark.sql(f"ALTER TABLE {built} RENAME TO {table}")
    app.dies()
    expect(ids(app.spark.table(table)), [0, 1, 2])


@case
def sample_and_sql_function(app: Attempt) -> None:
    sample = app.spark.sql("SELECT * FROM (SELECT id FROM range(1000)) TABLESAMPLE (50 PERCENT)")
    sample.write.mode("append").json(app.path("sample"))
    if app.spark.version >= "4":
        app.spark.sql("CREATE TEMPORARY FUNCTION twice(x LONG) RETURNS LONG RETURN x * 2")
        with app.runs_no_job():
            app.spark.sql("SELECT twice(id) AS id FROM range(2)").write.mode("append").json(app.path("function"))
    app.dies()
    expect(app.read("sample").count(), app.read("sample").distinct().count())


# Last, since its task keeps a core until the kill.
@case
def hive_table_dies_empty(app: Attempt) -> None:
    table = app.table("t")
    if not app.again:
        # Hive's command makes the table before it runs the query. It drops it on an error, but cannot when it is killed.
        app.spark.udf.register("for_ever", lambda n: signal.pause(), "long")
        statement = f"CREATE TABLE {table} STORED AS parquet AS SELECT /*+ REPARTITION(2) */ for_ever(id) AS id FROM range(0, 1, 1, 1)"
        threading.Thread(target=app.spark.sql, args=[statement], daemon=True).start()
        while not app.spark.sparkContext.statusTracker().getActiveJobsIds():
            time.sleep(0.1)
    app.dies()
    app.spark.sql(f"CREATE TABLE IF NOT EXISTS {table} STORED AS parquet AS SELECT id FROM range(2)")
    expect(ids(app.spark.table(table)), [0, 1])


if __name__ == "__main__":
    attempt.run(CASES)
