"""Database servers on loopback, as context managers."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.storage_servers import free_port, running

#: Debian keeps the servers' programs off PATH.
_SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])


def sql(url, statement, **parameters):
    import sqlalchemy as sa

    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.pool.NullPool)
    with engine.connect() as connection:
        result = connection.execute(sa.text(statement), parameters)
        return result.fetchall() if result.returns_rows else None


@dataclass(frozen=True)
class DatabaseServer:
    url: str
    own_database: str

    def new_database(self):
        """Return the URL of an empty database."""
        name = f"airflow_{uuid.uuid4().hex}"
        sql(f"{self.url}/{self.own_database}", f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


@contextmanager
def postgres_server():
    with tempfile.TemporaryDirectory(prefix="postgres-") as data:
        user = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(data, "postgres")
            user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        _run(*user, _program("initdb"), "-D", data, "-U", "airflow", "--auth=trust", "--encoding=UTF8", "--no-sync")
        port = free_port()
        control = [*user, _program("pg_ctl"), "-D", data, "-l", f"{data}/log", "--wait"]
        _run(*control, "-o", f"-h 127.0.0.1 -p {port} -k {data} -F -N 300", "start")
        try:
            yield DatabaseServer(f"postgresql+psycopg2://airflow@127.0.0.1:{port}", "postgres")
        finally:
            _run(*control, "--mode=immediate", "stop")


@contextmanager
def mariadb_server():
    with tempfile.TemporaryDirectory(prefix="mariadb-") as data:
        options = ["--no-defaults", f"--datadir={data}", *(["--user=root"] if os.geteuid() == 0 else [])]
        _run(_program("mariadb-install-db"), *options, "--auth-root-authentication-method=normal")
        port = free_port()
        options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={data}/socket"]
        options += ["--character-set-server=utf8mb4", "--explicit-defaults-for-timestamp=1"]
        with running([_program("mariadbd"), *options], port):
            yield DatabaseServer(f"mysql+mysqldb://root@127.0.0.1:{port}", "mysql")


@contextmanager
def redis_server():
    """Yields the server's URL."""
    port = free_port()
    with running([_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port):
        yield f"redis://127.0.0.1:{port}/0"


def _program(name):
    if not (path := shutil.which(name, path=_SEARCH_PATH)):
        raise RuntimeError(f"{name} is not installed. .ci/run lists the packages that the service tests need.")
    return path


def _run(*command):
    done = subprocess.run(command, cwd="/", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
