"""A real PostgreSQL for tests and benchmarks, and a cable to it that can be cut."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

import psycopg

from tests.service.rig import _Process, until, unused_port

PASSWORD = "pg-s3cret"


def find_postgres():
    """Debian keeps the server's programs off the path."""
    newest = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    found = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *map(str, newest)]))
    return found and Path(found).resolve().parent


class Postgres(_Process):
    """Its role `truckroll` has a password, and no rights but to its own databases."""

    def __init__(self, programs, *options):
        self.port, self._names, self._folder = unused_port(), count(), Path(tempfile.mkdtemp())
        self._as = {"user": "nobody", "cwd": self._folder} if os.geteuid() == 0 else {}  # it refuses to run as root
        if self._as:
            shutil.chown(self._folder, "nobody")
        data = self._folder / "data"
        subprocess.run(
            [programs / "initdb", "--no-sync", "--locale=C", "-EUTF8", "-Uadmin", data],
            check=True,
            capture_output=True,
            **self._as,
        )
        (data / "pg_hba.conf").write_text(
            "host all admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        self._command = [programs / "postgres", "-D", data, "-h127.0.0.1", f"-p{self.port}", "-k", "", *options]
        self.start().execute(f"CREATE ROLE truckroll LOGIN PASSWORD '{PASSWORD}'")

    def start(self):
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self._command, stderr=log, **self._as)
        until(self._answers)
        return self

    def kill(self):
        """Without a checkpoint, as in a crash, but with all its processes."""
        self.stop(signal.SIGQUIT)

    def execute(self, statement, database="postgres"):
        with psycopg.connect(host="127.0.0.1", port=self.port, user="admin", dbname=database, autocommit=True) as db:
            cursor = db.execute(statement)
            while cursor.nextset():  # the last statement's rows
                pass
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        self.execute(f"CREATE DATABASE {(name := f'state_{next(self._names)}')} OWNER truckroll")
        return name

    def new_schema(self):
        """Its URL. That is far quicker than a database, and is how shards share one."""
        self.execute(f"CREATE SCHEMA {(name := f'state_{next(self._names)}')} AUTHORIZATION truckroll")
        return f"{self.url('postgres')}?options=-csearch_path%3D{name}"

    def url(self, database, port=None):
        return f"postgresql://truckroll:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def _answers(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()
        with suppress(psycopg.OperationalError):
            return self.execute("SELECT 1")

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)


class Cable:
    """Relays a port. While it is cut it passes nothing on, not even that the other end has hung up."""

    def __init__(self, port):
        self._far, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port, self._whole = self._listener.getsockname()[1], threading.Event()
        self.cut, self.mend = self._whole.clear, self._whole.set
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._far)) as far:
            back = threading.Thread(target=self._relay, args=(far, near), daemon=True)
            back.start()
            self._relay(near, far)
            back.join()

    def _relay(self, source, target):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self._whole.wait():
                target.sendall(data)
        self._whole.wait()
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.mend()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
