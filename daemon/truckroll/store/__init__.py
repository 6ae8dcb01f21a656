"""Everything that outlives the process, in one database: SQLite in the state folder, or PostgreSQL."""

from truckroll.store.database import Location, Store, open_store
from truckroll.store.sql import DamagedState, Unavailable

__all__ = ["DamagedState", "Location", "Store", "Unavailable", "open_store"]
