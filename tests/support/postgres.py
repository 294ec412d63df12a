"""A real Postgres server on loopback, with a new database for each test."""

import glob
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support.ports import free_port

_FOUND = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
PROGRAMS = Path(_FOUND[-1]).parent if _FOUND else None
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
USER = "nobody" if os.geteuid() == 0 else None  # Postgres will not run as root.


class Cluster:
    """A Postgres server in a temporary folder. Only a `durable` one syncs to disk."""

    def __init__(self, *, durable=False):
        self._durable = durable
        self._names = count()

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="axon-postgres-")
        if USER:
            shutil.chown(self._folder, USER)
        self._port = free_port()
        self._run("initdb", "--no-sync", "--auth=trust", "--username=axon", "--encoding=UTF8", "--locale=C")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *words):
        command = [PROGRAMS / program, "-D", f"{self._folder}/data", *words]
        subprocess.run(command, user=USER, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync={'on' if self._durable else 'off'}"
        self._run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)

    def stop(self):
        """Stops the server at once, as in a crash."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    @contextmanager
    def database(self):
        home = f"postgresql://axon@127.0.0.1:{self._port}"
        name = f"test_{next(self._names)}"
        sql(f"{home}/postgres", f"CREATE DATABASE {name}")
        yield f"{home}/{name}"
        sql(f"{home}/postgres", f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def pooled(url, mode):
    """A real PgBouncer on loopback, in front of the database at `url`. It gives the URL that leads through it."""
    target = urlsplit(url)
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="axon-pgbouncer-") as folder:
        os.chmod(folder, 0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={target.port} user=axon\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\nlog_connections = 0\nlog_disconnections = 0\n"
        )
        with subprocess.Popen([PGBOUNCER, "pgbouncer.ini"], cwd=folder, user=USER, stderr=subprocess.PIPE) as process:
            try:
                assert any(b"process up" in line for line in process.stderr)
                yield f"postgresql://axon@127.0.0.1:{port}{target.path}"
            finally:
                process.kill()


def sql(url, query, values=()):
    """Runs a statement that a test wrote for SQLite, and returns its rows."""
    query = re.sub(
        r"payload ->> '(?:\$\.)?([\w.]+)'", lambda m: f"payload::json #>> '{{{m[1].replace('.', ',')}}}'", query
    )
    query = query.replace("lower(hex(hash))", "encode(hash, 'hex')")
    with psycopg.connect(url, autocommit=True, options="-c search_path=axon") as connection:
        cursor = connection.execute(query.replace("?", "%s") if values else query, values or None)
        return cursor.fetchall() if cursor.description else []
