"""The store in PostgreSQL: a connection that takes SQLite's placeholders, and never waits for ever."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from truckroll.errors import BadSetup
from truckroll.settings.store import StoreSettings
from truckroll.store.sql import DamagedState, Database, Rows, Unavailable, Values

_PLACEHOLDER = re.compile(r"'[^']*'|::|\?|:(\w+)")
_UNUSABLE = (TransactionStatus.ACTIVE, TransactionStatus.UNKNOWN)
_DEFAULTS = {
    "connect_timeout": 5,
    "target_session_attrs": "read-write",
    "keepalives_idle": 20,
    "keepalives_interval": 5,
}
_DURABLE = "SELECT set_config('synchronous_commit', 'on', FALSE) WHERE current_setting('synchronous_commit') = 'off'"
_SIZE = """SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM pg_class
    WHERE relkind = 'r' AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"""
# A table keeps the room of its deleted rows, so its size says nothing. Its rows are numbered without gaps, and some
# hundreds of them tell how large they are.
_BYTES_IN = """SELECT coalesce(sum(length(events) + 60) * min(gap), 0)::bigint FROM {table},
    (SELECT min(seq) AS low, max(seq) AS high, (max(seq) - min(seq)) / 256 + 1 AS gap FROM {table}) AS span,
    generate_series(low, high, gap) AS sample WHERE seq = sample"""


class _Connection(psycopg.Connection[Any]):
    """A server that hangs, or a network that drops everything, sends no error. Only the client can give up."""

    statement_timeout: float | None = None

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        return super().wait(gen, interval, timeout or self.statement_timeout)


class Postgres(Database):
    def __init__(self, settings: StoreSettings, name: str, timeout: float | None) -> None:
        """`name` is what the server lists it as, and `timeout` the seconds for a statement. Raises Unavailable."""
        assert settings.url
        self.place, self._lock = str(settings), threading.RLock()
        self.on_lost: Callable[[], object] = lambda: None  # in whichever thread finds it out
        try:
            options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(settings.url.get_secret_value())
        except psycopg.Error:  # its text may quote the password
            raise BadSetup("store.url: PostgreSQL cannot read it; check its parameters and its % signs") from None
        options |= {"application_name": name, "client_encoding": "UTF8"}
        if settings.password:
            options["password"] = settings.password.get_secret_value()
        try:
            self.connection = _Connection.connect(autocommit=True, **options)
        except psycopg.Error as error:
            raise Unavailable(_first_line(error)) from None
        # SQL_ASCII keeps whatever bytes it is given. Any other would refuse some name, and with it every commit.
        if (encoding := self.connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            self.connection.close()
            raise BadSetup(f"store.url: {self.place} has the encoding {encoding}; create it with ENCODING 'UTF8'")
        self.connection.statement_timeout = timeout
        self.execute(_DURABLE)

    def execute(self, statement: str, values: Values = ()) -> Rows:
        if isinstance(values, Mapping):
            values = {name: storable(value) for name, value in values.items()}
        else:
            values = list(map(storable, values))
        with self._lock, self.translating_errors():
            cursor = self.connection.execute(_in_dialect(statement), values, binary=True)
            rows = Rows(cursor.fetchall() if cursor.rownumber is not None else ())
        if statement == "COMMIT" and cursor.statusmessage != "COMMIT":  # after an error, it rolls back without one
            raise Unavailable("the transaction was rolled back")
        rows.rowcount = cursor.rowcount
        return rows

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, super().transaction():
            yield

    def close(self) -> None:
        with self._lock:
            self.connection.close()
            self.is_lost = True

    def size(self) -> int:
        return int(self.execute(_SIZE).value())

    def exceeds(self, limit: float) -> bool:
        return bool(sum(self.execute(_BYTES_IN.format(table=name)).value() for name in ("journal", "history")) > limit)

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.errors.DataCorrupted, psycopg.errors.IndexCorrupted, psycopg.errors.UndefinedTable) as error:
            raise DamagedState(self.place, _first_line(error)) from None
        except psycopg.Error as error:
            # With a statement still under way, nobody knows what has been committed.
            if not self.is_lost and self.connection.info.transaction_status in _UNUSABLE:
                self.connection.close()
                self.is_lost = True
                self.on_lost()
            raise Unavailable(_first_line(error)) from None


@lru_cache(1000)
def _in_dialect(statement: str) -> Any:
    def placeholder(found: re.Match[str]) -> str:
        return "%s" if found[0] == "?" else f"%({found[1]})s" if found[1] else found[0]

    return _PLACEHOLDER.sub(placeholder, statement.replace("%", "%%"))


def storable(value: object) -> object:
    """PostgreSQL's text cannot hold a NUL, and a name from outside can."""
    return value.replace("\0", "\N{REPLACEMENT CHARACTER}") if isinstance(value, str) else value


def _first_line(error: Exception) -> str:
    """The other lines quote the statement and its values."""
    return str(error).strip().partition("\n")[0]
