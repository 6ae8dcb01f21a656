"""Which of the daemons that share a PostgreSQL database leads.

The leader is the one that holds an advisory lock, and it writes only on the connection that holds it. So whoever has
lost the lock has lost the connection, and can commit nothing more. A leader that dies lets go by itself. One that is
frozen or cut off does not, so the others have the server end its session once it has been silent for the lease.

Each daemon also remembers how far the journal has come, since a replica that replaces the server may lack its end.
"""

import sqlite3
import threading
import time
from contextlib import suppress

from truckroll.errors import Failure
from truckroll.settings.store import StoreSettings
from truckroll.store import postgres_tables
from truckroll.store.formats import APPLICATION_ID, FORMAT
from truckroll.store.journal import Journal
from truckroll.store.postgres import Postgres
from truckroll.store.sql import Rows, Unavailable, Values, Watermark

COMMAND = "truckroll"  # the name of a session that is no daemon's
_LEAST_TIMEOUT_SECONDS = 5
_BEATS_A_LEASE = 10
_HUNG_SECONDS = 60  # the daemon uses its store every second, unless it hangs

_SCHEMA = "(SELECT oid FROM pg_namespace WHERE nspname = current_schema())"  # so that shards can share a database
_LOCK = f"SELECT pg_try_advisory_lock({APPLICATION_ID}, {_SCHEMA}::int)"
_LAST_ENTRY = "SELECT seq, 0, time FROM journal ORDER BY seq DESC LIMIT 1"
# A session that waits for the server's own disk is not silent, and a restore takes as long as it takes.
_HOLDER = f"""SELECT application_name, CASE
        WHEN ? AND application_name <> '{COMMAND}' AND wait_event_type = 'Client'
            AND state_change < clock_timestamp() - make_interval(secs => ?)
        THEN pg_terminate_backend(pid) END
    FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND granted AND database = datid
        AND datname = current_database() AND (classid, objid, objsubid) = ({APPLICATION_ID}, {_SCHEMA}, 2)"""


class Candidate(Postgres):
    """A connection that may come to lead. Only a daemon's has a `name`."""

    def __init__(self, settings: StoreSettings, name: str | None) -> None:
        timeout = max(settings.lease_seconds, _LEAST_TIMEOUT_SECONDS) if name else None
        super().__init__(settings, name or COMMAND, timeout)
        self._lease, self._used_at, self._is_daemon = settings.lease_seconds, time.monotonic(), bool(name)
        self._closed = threading.Event()

    def try_to_lead(self) -> bool:
        [(is_leader,)] = self.execute(_LOCK)
        if is_leader is None:
            raise Unavailable("the role may use no schema on its search path")
        if is_leader:
            threading.Thread(target=self._keep_lease, name="lease", daemon=True).start()
            with self.transaction():
                if not self.has_state():
                    postgres_tables.create_tables(self)
            self.is_copy = self.watermark.entry > Journal(self).last
        return bool(is_leader)

    def leader(self) -> str | None:
        """The leader's name, if there is one. A daemon that asks also deposes a leader whose lease has run out."""
        name: str | None = self.execute(_HOLDER, (self._is_daemon, self._lease)).value()
        if name not in (None, COMMAND) and self.has_state():
            self.watermark = Watermark(*self.execute(_LAST_ENTRY).fetchone() or ())
        return name

    def has_state(self) -> bool:
        """Raises Failure if the tables are of another format."""
        if not self.execute("SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'truckroll'"):
            return False
        if (found := self.execute("SELECT format FROM truckroll").value()) != FORMAT:
            raise Failure(f"the state in {self.place} has format {found}, which needs a newer truckroll")
        return True

    def copy_all(self, target: sqlite3.Connection) -> None:
        postgres_tables.copy_out(self, target)

    def replace_all(self, source: sqlite3.Connection) -> None:
        postgres_tables.copy_in(source, self)

    def execute(self, statement: str, values: Values = ()) -> Rows:
        self._used_at = time.monotonic()
        return super().execute(statement, values)

    def close(self) -> None:
        self._closed.set()
        super().close()

    def _keep_lease(self) -> None:
        """Runs in a thread, since a long step of the engine is no reason to hand over: the next leader has it too."""
        while not self._closed.wait(self._lease / _BEATS_A_LEASE) and not self.is_lost:
            if time.monotonic() - self._used_at < _HUNG_SECONDS:
                with suppress(Unavailable):
                    super().execute("SELECT 1")
