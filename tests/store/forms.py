"""Everything that is stored, as text: a line for each table, field and array. Names of classes play no part."""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from msgspec import NODEFAULT, inspect
from pydantic import BaseModel

from tests.service.rig import Hook, lines
from tests.store import scene
from truckroll.decisions import Decision, Outage
from truckroll.engine.state import State
from truckroll.engine.trace import PLOTTED
from truckroll.events import Event
from truckroll.inputs.common.positions import Saved
from truckroll.service.recording.reconciling import Pending
from truckroll.settings.policy import Policy
from truckroll.store import formats
from truckroll.store.backup import Restored
from truckroll.store.changes import Change
from truckroll.store.formats import snapshot
from truckroll.store.journal import SetBack
from truckroll.store.snapshot import encode
from truckroll.topology import Node
from truckroll_models.fleet import Model
from truckroll_models.fleet.detectors.base import Depth
from truckroll_models.fleet.signs import SIZES, Tier, Window


def describe():
    arrays, sources = asyncio.run(_seen_in_use())
    kinds = {"event": Event, "decision": Decision, "outage": Outage, "model": Model, "node": Node}
    kinds |= {"snapshot": snapshot.StoredSetup, "state": State, **sources}
    kinds |= {"change": Change, "restored": Restored, "owed": Pending, "set back": SetBack}
    seen = {}
    fields = [line for name, kind in kinds.items() for line in fields_of(inspect.type_info(kind), name, seen)]
    codes = [line for kind in (Depth, Tier, Window) for line in fields_of(inspect.type_info(kind), "codes", seen)]
    return [
        *_tables(),
        *fields,
        *_keys(Policy, "settings"),
        *arrays_of(arrays),
        *codes,
        f"trace.plotted: {PLOTTED}",
        f"signs: {SIZES}",
    ]


async def _seen_in_use():
    sources, begin = {}, Saved.__init__

    def noting(self, positions, name, empty):
        sources[f"position {name}"] = type(empty)
        begin(self, positions, name, empty)

    with tempfile.TemporaryDirectory() as name, Hook() as hook, patch.object(Saved, "__init__", noting):
        folder = Path(name)
        scene.write_inputs(folder)
        (folder / "model.json").write_bytes(Model().to_json())
        async with scene.service_in(folder, hook.url) as service:
            await scene.post(service, lines(scene.events_between(0, 3)))
        for detector in service.engine.network.fleet.watch.detectors:
            detector.awake = True
        return snapshot.read(encode(service.engine)).arrays, dict(sorted(sources.items()))


def _tables():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        formats.upgrade_database(db)
        rows = db.execute("SELECT sql FROM sqlite_master WHERE sql > '' ORDER BY name")
        return [" ".join(sql.split()) for (sql,) in rows]


def fields_of(kind, path, seen):
    match kind:
        case inspect.StructType():
            path += f"({kind.tag})" if kind.tag else ""
            if seen.setdefault(kind.cls, path) != path:
                yield f"{path}: as {seen[kind.cls]}"
                return
            for place, field in enumerate(kind.fields if kind.array_like else sorted(kind.fields, key=_name)):
                name = f"{path}.{field.encode_name}{f'@{place}' if kind.array_like else ''}"
                yield from fields_of(field.type, name, seen)
                if kind.cls.__struct_config__.omit_defaults and field.default not in (NODEFAULT, None):
                    yield f"{name} is left out if {field.default!r}"
        case inspect.NamedTupleType() | inspect.DataclassType() | inspect.TypedDictType():
            for place, field in enumerate(kind.fields):
                yield from fields_of(field.type, f"{path}.{field.name}@{place}", seen)
        case inspect.UnionType():
            for each in kind.types:
                yield from fields_of(each, path, seen)
        case inspect.TupleType():
            for place, each in enumerate(kind.item_types):
                yield from fields_of(each, f"{path}[{place}]", seen)
        case inspect.DictType():
            yield from fields_of(kind.value_type, f"{path}{{}}", seen)
        case inspect.CollectionType():
            yield from fields_of(kind.item_type, f"{path}[]", seen)
        case inspect.Metadata():
            yield from fields_of(kind.type, path, seen)
        case inspect.EnumType():
            yield f"{path}: {' '.join(f'{each.name}={each.value}' for each in kind.cls)}"
        case inspect.LiteralType():
            yield f"{path}: one of {list(kind.values)}"
        case _:
            yield f"{path}: {type(kind).__name__.removesuffix('Type').lower()}"


def _name(field):
    return field.encode_name


def _keys(section, path):
    for name, field in sorted(section.model_fields.items()):
        kinds = (field.annotation, *getattr(field.annotation, "__args__", ()))
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        yield from _keys(inner[0], f"{path}.{name}") if inner else [f"{path}.{name}"]


def arrays_of(arrays):
    for name, array in sorted(arrays.items()):
        for field in sorted(array.dtype.names or [""]):
            column = array[field] if field else array
            yield f"array {name}{field and '.'}{field}: {column.dtype}{list(column.shape[1:]) or ''}"
