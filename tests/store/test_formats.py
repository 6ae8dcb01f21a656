"""What any release has stored opens whole."""

import asyncio
import json
import re
import shutil
import sqlite3
import tarfile
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from msgspec import defstruct, inspect
from numpy.lib.recfunctions import structured_to_unstructured

from tests.service.embedded import eventually
from tests.service.rig import http, lines
from tests.store import forms, scene
from tests.store.record import DATA, PRESENT
from tests.store.scene import END, at
from truckroll.store import Store, open_store
from truckroll.store.backup import back_up, restore
from truckroll.store.formats import FORMAT, snapshot
from truckroll.store.snapshot import decode, encode
from truckroll_models.fleet import Model
from truckroll_models.fleet.factors import factor

GROUP = {"south", *scene.FARMS}  # one job at their hub may serve all the farms
EVERY_FORMAT = pytest.mark.parametrize(
    "folder", [DATA / f"format-{n}" for n in range(1, FORMAT + 1)], ids=lambda path: path.name
)


@pytest.fixture(autouse=True)
def quick_stops(monkeypatch):
    """The scene's Slack takes a message a second, so each stop would wait for it as long as it may."""
    monkeypatch.setattr("truckroll.service.daemon._DRAIN_SECONDS", 0)


def test_no_stored_form_changes_without_a_new_format():
    assert forms.describe() == (PRESENT / "forms.txt").read_text().splitlines(), (
        "a stored form has changed: unless its format is still unreleased, add a step to store/formats/;"
        " then run `python -m tests.store.record`"
    )


def test_the_record_of_forms_shows_swapped_renamed_and_retyped_fields():
    def struct(*fields):
        return list(forms.fields_of(inspect.type_info(defstruct("S", fields, array_like=True)), "s", {}))

    def array(*fields):
        return list(forms.arrays_of({"memory": np.zeros(1, list(fields))}))

    for describe in (struct, array):
        assert describe(("a", int), ("b", int)) not in (
            describe(("a", int), ("c", int)),
            describe(("a", int), ("b", float)),
        )
    assert struct(("a", int), ("b", int)) != struct(("b", int), ("a", int))


@EVERY_FORMAT
def test_a_model_file_opens_with_what_it_learned(folder):
    saved, model = (
        json.loads((folder / "model.json").read_bytes()),
        Model.from_json((folder / "model.json").read_bytes()),
    )
    assert model.usual_loss["mill-lane"] == saved["usual_loss"]["mill-lane"] == pytest.approx(0.05, abs=0.01)
    assert factor(model.onsets, {"passing"}) > 2  # its history had many short outages
    assert (list(model.rhythm), model.demand.repeats) == (saved["rhythm"], saved["demand"]["repeats"])


def trucks(service):
    return {each.node: each for each in service.engine.open_decisions() if each.kind == "dispatch"}


async def node(service, name):
    return (await asyncio.to_thread(http, f"{service.http_url}/api/nodes/{name}")).json


def stored(folder, query):
    """As the release that wrote it left it."""
    copy = shutil.copytree(folder / "state", folder / "untouched", dirs_exist_ok=True)
    with closing(sqlite3.connect(copy / "truckroll.db")) as db:
        return [value for (value,) in db.execute(query)]


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("ending", "store"), [("stopped", "sqlite"), ("killed", "sqlite"), ("stopped", "postgres")], indirect=["store"]
)
async def test_a_state_folder_carries_on(folder, ending, store, tmp_path, hook, monkeypatch):
    with tarfile.open(folder / f"{ending}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    before = [json.loads(body) for body in stored(tmp_path, "SELECT body FROM decisions")]
    was_open = {each["id"]: each for each in {d["id"]: d for d in before}.values() if each["status"] != "resolved"}
    sent = {each["node"]: each for each in was_open.values() if each["kind"] == "dispatch"}
    assert {"harbour", "school-road"} <= sent.keys()
    [group] = {each["incident"] for each in was_open.values() if "farm-" in each["reason"]}
    versions = stored(tmp_path, "SELECT version FROM models")
    if store:  # with no run in between to upgrade it
        monkeypatch.setenv("TRUCKROLL_STORE__URL", store["url"])
        back_up(tmp_path / "state", tmp_path / "copy")
        restore(tmp_path / "copy", scene.settings_in(tmp_path, hook.url).location, tmp_path / "state")

    async with scene.service_in(tmp_path, hook.url) as service:
        assert {node: (d.id, d.incident, d.acknowledged) for node, d in trucks(service).items()} == {
            node: (d["id"], d["incident"], d.get("acknowledged", False)) for node, d in sent.items()
        }
        faults = {each["id"] for each in was_open.values() if each.get("incident")}
        for gone in faults - {each.id for each in service.engine.open_decisions()}:
            # A later model may find in the journal that the group needs its truck by now.
            assert was_open[gone]["topic"] == "common_cause" and trucks(service).keys() & GROUP
            assert service.store.decisions.timeline(gone)[-1].status == "resolved"
        counted = Counter(event["type"] for event in scene.events_between(0, END))
        counted.update(["call", "alert", "schedule", "acknowledge", "acknowledge"])
        counted.update(["override"] * (folder.name not in ("format-1", "format-2")))
        assert service.engine.accepted == counted
        assert [each.version for each in service.store.models.versions()] == versions
        assert service.engine.model == Model.from_json((folder / "model.json").read_bytes())
        assert sum(map(len, service.store.journal.history())) > 0

        # Harbour's chance depends on what the release's training learned, but it is still worth a truck.
        assert (await node(service, "harbour"))["damage_probability"] > 0.2
        assert (await node(service, "market"))["damage_probability"] < 0.01
        assert (await node(service, "mill-lane"))["usual_loss"] == pytest.approx(0.05, abs=0.01)

        # The last round again, two more hours of the same, and news from each source that had kept its place.
        await scene.post(service, lines(scene.pings_between(END - 1, END + 120)), repeats=len(scene.NODES))
        assert service.engine.accepted["ping"] == (END + 120) * len(scene.NODES)
        with (tmp_path / "queue_log").open("a") as log:
            log.write(f"{at(END + 119)}|1773671340.8|support|NONE|ENTERQUEUE||5550101|1\n")
        await eventually(lambda: service.engine.accepted["call"] == counted["call"] + 1)
        assert not service.engine.rejected.keys() - {"duplicate"}
        await scene.post(service, scene.CANCELLATION)
        assert service.engine.accepted["alert"] == 2
        # So the hold, the mute, the window and the lost mains still count, and the group keeps its incident.
        assert {node: trucks(service)[node].id for node in sent} == {node: d["id"] for node, d in sent.items()}
        farms = trucks(service).keys() & GROUP
        assert trucks(service).keys() - farms == {"harbour", "school-road"}
        assert {trucks(service)[farm].incident for farm in farms} <= {group}

        mains = {"type": "power", "node": "quarry", "mains": True, "time": at(END + 120)}
        await scene.post(service, lines([mains, *scene.pings_between(END + 120, END + 200, mended=scene.NODES)]))
        assert not faults & {each.id for each in service.engine.open_decisions()}
        await eventually(
            lambda: not any(each.waiting for each in service.leader.outbox.health() if each.name == "tickets")
        )
        made = list(service.store.decisions.all())

    for decision in {each.id for each in made}:
        assert re.fullmatch("open (updated )*(resolved )?", "".join(f"{d.status} " for d in made if d.id == decision))
    assert max(Counter(d.node for d in made if (d.kind, d.status) == ("dispatch", "open")).values()) == 1
    # The messages that waited are those made since the restart, and the webhook gets them and all later ones.
    heard = [(each["id"], each["status"]) for each in hook.received if isinstance(each, dict) and "id" in each]
    assert heard == [(d.id, d.status) for d in made if d.time.timestamp() >= at(scene.RESTART)]


def test_the_records_of_the_first_format_can_be_read_and_backed_up_before_an_upgrade(tmp_path):
    with tarfile.open(DATA / "format-1/killed.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    back_up(tmp_path / "state", tmp_path / "copy")
    with open_store(tmp_path / "copy", "reader") as store:
        assert len(list(store.decisions.all())) == len(stored(tmp_path, "SELECT seq FROM decisions"))
        assert sum(len(entry.events) for _, entry in store.journal.entries()) > END * len(scene.NODES)


def keys_of(plain, path=""):
    for key, value in plain.items() if isinstance(plain, dict) else ():
        yield f"{path}.{key}"
        yield from keys_of(value, f"{path}.{key}")


@EVERY_FORMAT
def test_the_engine_takes_up_all_that_an_upgrade_hands_it(folder, tmp_path):
    with tarfile.open(folder / "stopped.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(Store(tmp_path / "state", "owner")) as store:
        blob = store.journal.snapshot().engine
    given, taken = snapshot.read(blob), snapshot.read(encode(decode(blob)))
    assert set(keys_of(given.state)) <= set(keys_of(taken.state))
    assert structured_to_unstructured(taken.arrays["belief"]).sum(axis=1) == pytest.approx(1, abs=1e-4)
    for name in given.arrays.keys() - {"belief"}:
        for field in given.arrays[name].dtype.names or [...]:
            np.testing.assert_allclose(taken.arrays[name][field], given.arrays[name][field], 1e-6, 1e-30, err_msg=name)
