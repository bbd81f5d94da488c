"""The TPC-H and TPC-DS queries of Spark's own tests, and their tables as DuckDB generates them."""

import importlib.resources
import os
import re
import shutil
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import pyarrow.parquet

CACHE = Path(os.environ["GAVEL_TPC_CACHE"])
# Spark packs files into tasks by size and number, so it takes many files to give a scan more tasks than cores.
ROWS_PER_FILE = 40_960


@dataclass(frozen=True)
class Query:
    name: str
    sql: str
    tables: list[str]

    def limit(self) -> int | None:
        """The n of a final ORDER BY ... LIMIT n."""
        found = re.search(r"(?is)\border\s+by\b.*\blimit\s+(\d+)\s*$", self.sql)
        return int(found[1]) if found else None

    def with_ties_broken(self, columns: int, direction: str) -> "Query":
        """The query without its limit, and with every column added to its ORDER BY."""
        keys = "".join(f", {position + 1} {direction}" for position in range(columns))
        return replace(self, name=f"{self.name}-{direction}", sql=re.sub(r"(?i)limit\s+\d+\s*$", keys, self.sql))


def texts() -> dict[str, str]:
    """Each query's SQL by name: q1 is TPC-H's and ds-q1 is TPC-DS's."""
    with zipfile.ZipFile(CACHE / "spark-sql_2.13-tests.jar") as jar:
        files = [found for name in jar.namelist() if (found := re.fullmatch(r"tpc(h|ds)/(q(\d+)\w?)\.sql", name))]
        files.sort(key=lambda file: (file[1] == "ds", int(file[3]), file[2]))
        return {("ds-" if file[1] == "ds" else "") + file[2]: jar.read(file[0]).decode() for file in files}


def query(name: str, sql: str, scale: float) -> Query:
    """Names only the tables that it needs, since Spark runs a job to read each one's schema."""
    words = set(re.findall(r"\w+", sql.lower()))
    directory = tables("tpcds" if name.startswith("ds-") else "tpch", scale)
    return Query(name, sql, sorted(str(table) for table in directory.iterdir() if table.name in words))


def tables(suite: str, scale: float) -> Path:
    directory = CACHE / f"scale-{scale:g}" / suite
    if directory.exists():
        return directory
    print(f"Generating {suite} at scale {scale:g}.", flush=True)
    partial = directory.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    # One thread gives the same files every time.
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false")
        extensions = importlib.resources.files(f"duckdb_extension_{suite}") / "extensions"
        database.load_extension(str(extensions / f"v{duckdb.__version__}" / f"{suite}.duckdb_extension"))
        if suite == "tpch":
            database.execute(f"CALL dbgen(sf = {scale})")
        else:
            database.execute(f"CALL dsdgen(sf = {scale})")
            # Spark's q30 uses this name.
            database.execute("ALTER TABLE customer RENAME c_last_review_date_sk TO c_last_review_date")
        for (table,) in database.execute("SHOW TABLES").fetchall():
            (partial / table).mkdir()
            # DuckDB's own writer pads bit-packed runs past the end of a small page, which Spark rejects.
            for number, batch in enumerate(database.table(table).to_arrow_reader(ROWS_PER_FILE)):
                pyarrow.parquet.write_table(pyarrow.table(batch), partial / table / f"{number}.parquet")
    return partial.rename(directory)
