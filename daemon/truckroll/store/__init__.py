"""Everything that outlives the process, in one SQLite database in the state folder."""

from truckroll.store.database import DamagedState, Store, Unavailable, visit

__all__ = ["DamagedState", "Store", "Unavailable", "visit"]
