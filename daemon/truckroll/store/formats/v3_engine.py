"""The engine of format 2 as that of format 3. Whatever is not named here starts afresh.

Format 2 had pairs of a damage and an outage where format 3 has one cause, and its sensors kept both what they had seen
and how they had weighed it. The vertices are the same.
"""

from collections import defaultdict
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from truckroll.store.formats import snapshot
from truckroll.store.formats.v2_engine import Arrays, Plain, records

_OUTAGES = dict.fromkeys(("brief", "medium", "long"), "passing")
_OUTAGES |= {"upstream": "shared_passing", "crowded": "congested"}
_DAMAGES = {"silent": "silent", "degraded": "degraded", "weak": "degraded", "cut": "cut"}
_WEAK, _LOSSY, _PART, _DARK = 1, 2, 4, 5  # depths
_LOST = 5  # the sign `power`, some minutes into a power cut
# Symbols of format 3's detectors.
_USUAL, _ALL_LOST, _SOME_GONE, _ALL_GONE, _FALLEN, _LINK_DOWN = 1, 6, 5, 8, 4, 2
_BY_SESSIONS = 2  # the sign `counter`
_TOPICS_WITHOUT_MARKS = ("span", "prober", "internet", "congestion", "counts")
_KEPT = ("pings", "earlier_pings", "sessions")
_OF_THE_TRACE = ("name_hash", "time", "damage", "outage", "threshold", "storm", "plotted")


def upgraded(old: snapshot.Snapshot) -> snapshot.Snapshot:
    state, deciders = old.state, old.state["deciders"]
    state["facts"]["windows"].pop("rewritten", None)
    for group in deciders["dispatcher"]["incidents"]["groups"].values():
        group.pop("visited_until", None)
    for told in deciders["notices"]["told"].values():
        told.pop("due_at", None)
    arrays = {name: old.arrays[name] for name in _KEPT if name in old.arrays}
    arrays["trace"] = _some(old.arrays["trace"], *_OF_THE_TRACE)
    if "call_feed" in old.arrays:
        arrays["call_feed"] = _some(old.arrays["call_feed"], "heard", "missed")
    for prefix in ("", "retired."):
        if f"{prefix}belief" in old.arrays:
            mine = {name.removeprefix(prefix): rows for name, rows in old.arrays.items() if name.startswith(prefix)}
            arrays |= {prefix + name: rows for name, rows in _by_vertex(mine).items()}
    names = [node["name"] for node in msgspec.json.decode(old.setup.nodes)]
    arrays["marks"] = _marks(deciders, {name: i for i, name in enumerate(names)}, len(arrays["belief"]))
    return snapshot.Snapshot(old.setup, state, arrays)


def _some(rows: NDArray[Any], *names: str, **more: NDArray[Any]) -> NDArray[np.void]:
    """Records with those of the named fields that the rows have, and with `more`."""
    present = [name for name in names if name in (rows.dtype.names or ())]
    found = np.zeros(len(rows), [*((n, rows.dtype[n]) for n in present), *((n, it.dtype) for n, it in more.items())])
    for name, column in ({name: rows[name] for name in present} | more).items():
        found[name] = column
    return found


def _columns(old: Arrays, array: str) -> Arrays:
    """By name. One that the old format had no source for is all zeros."""
    rows = old.get(array)
    columns = {} if rows is None else {name: rows[name] for name in rows.dtype.names or ()}
    return defaultdict(lambda: np.zeros(len(old["belief"]), np.float32), columns)


def _by_vertex(old: Arrays) -> Arrays:
    status = _some(old["status"], "onset", "storm", "damage", "trouble", "own_dark", "blame", "hidden")
    new = {"belief": _belief(old["belief"]), "status": status, "seen": _seen(old)}
    # Without this, the next step would weigh each outage that is under way as one that has just begun.
    is_out = (new["seen"]["out_since"] > 0).astype(np.uint8)
    new["company"] = records(since=new["seen"]["out_since"], company=is_out, stragglers=is_out)
    for name, upgrade in {"pings.memory": _pings, "counts.memory": _counts, "levels.memory": _levels}.items():
        if name in old:
            new[name] = upgrade(old)
    if (mains := old.get("power.memory")) is not None:
        power = np.where(mains["lost_since"] > 0, _LOST, mains["newest"] > 0)
        new["power.memory"] = _some(mains, "newest", "lost_since", "empty_at", "lasted", "died", power=power)
    if (links := old.get("links.memory")) is not None:
        symbol = np.where(links["down_since"], _LINK_DOWN, _USUAL).astype(np.uint8)
        new["links.memory"] = _some(links, "newest", "down_since", symbol=symbol)
    if "calls.evidence" in old:
        new["calls.memory"] = records(heard=old["calls.evidence"]["callers"])
    return new


def _seen(old: Arrays) -> NDArray[np.void]:
    status, pings, counts = _columns(old, "status"), _columns(old, "pings.memory"), _columns(old, "counts.memory")
    is_short, has_fallen = counts["missing_since"] > 0, _columns(old, "levels.memory")["fallen_since"] > 0
    is_dark = (status["dark"] > 0) | (is_short & (counts["online"] == 0))
    depth = np.select([is_dark, is_short, pings["lossy_since"] > 0, has_fallen], [_DARK, _PART, _LOSSY, _WEAK]).astype(
        np.uint8
    )
    began = np.where((depth > 0) & (status["onset"] > 0) & (status["hidden"] == 0), status["symptom_since"], 0)
    return _some(
        old["status"],
        *("heard_at", "interval", "offline", "bypassed"),
        depth=depth,
        since=status["symptom_since"] * (depth > 0),
        began=began,
        out_since=began * (depth >= _PART),
        last_out=began * (depth >= _PART),
        watched_for=np.where(depth, status["symptom_for"], status["healthy_for"]),
        pinged=pings["ever_answered"] > 0,
    )


def _pings(old: Arrays) -> NDArray[np.void]:
    pings, fresh = _columns(old, "pings.memory"), _columns(old, "pings.evidence")
    usual = pings["usual_lost"] / np.maximum(1, pings["usual_sent"])
    return _some(
        old["pings.memory"],
        *("heard_at", "newest", "answer_at", "answer_series", "interval", "lossy_since"),
        sent=fresh["sent"],
        lost=fresh["lost"],
        lost_since=pings["dark_since"],
        lost_in_a_row=pings["dark_packets"],
        usual=usual,
        usual_packets=pings["usual_sent"],
        recent=np.where(pings["lossy_since"] > 0, pings["recent_lost"] / np.maximum(1, pings["recent_sent"]), usual),
        symbol=np.where(pings["dark_since"] > 0, _ALL_LOST, _USUAL).astype(np.uint8),
        answered=pings["ever_answered"],
    )


def _counts(old: Arrays) -> NDArray[np.void]:
    counts, fresh = _columns(old, "counts.memory"), _columns(old, "counts.evidence")
    is_short = counts["missing_since"] > 0
    is_gone = is_short & (counts["online"] == 0)
    usual = np.where(is_short, counts["online"] + counts["missing"], counts["usual"])
    return _some(
        old["counts.memory"],
        *("heard_at", "newest", "interval", "missing_since", "online", "unpowered", "usual_unpowered"),
        usual=usual,
        before=usual,
        lowest=usual,
        others=np.ones_like(usual),
        fall=counts["missing"],
        zero_since=counts["missing_since"] * is_gone,
        readings=3.0 * (counts["heard_at"] > 0),
        counter=np.where(counts["from_sessions"], _BY_SESSIONS, counts["heard_at"] > 0).astype(np.uint8),
        symbol=np.select([is_gone, is_short], [_ALL_GONE, _SOME_GONE], _USUAL).astype(np.uint8),
        fresh=fresh["online"],
        fresh_unpowered=fresh["unpowered"],
        is_fresh=fresh["source"] > 0,
    )


def _levels(old: Arrays) -> NDArray[np.void]:
    levels = _columns(old, "levels.memory")
    return _some(
        old["levels.memory"],
        *("heard_at", "newest", "interval", "fallen_since", "dbm", "usual", "settled"),
        looked_at=levels["heard_at"],
        looked_dbm=levels["dbm"],
        noise=1.13 * np.sqrt(levels["variance"]),  # the mean gap between two draws of a normal law
        looks=np.maximum(levels["readings"], levels["heard_at"] > 0),
        symbol=np.where(levels["fallen_since"], _FALLEN, _USUAL).astype(np.uint8),
    )


def _belief(old: NDArray[Any]) -> NDArray[np.void]:
    """Damage comes before an outage that lies over it, as it is what an open dispatch rests on."""
    causes: dict[str, NDArray[Any]] = {}
    for pair in old.dtype.names or ():
        damage, outage = pair.split()
        cause = _DAMAGES.get(damage) or _OUTAGES.get(outage, outage)
        causes[cause] = causes.get(cause, 0) + old[pair]
    return records(**causes)


def _marks(deciders: Plain, index: dict[str, int], vertices: int) -> NDArray[np.void]:
    """Each node stays in its incident, and in the notice that names it."""
    incident, notice = np.zeros((2, vertices), np.uint64)
    for subject, decision in deciders["ledger"]["open"].items():
        nodes = [index[name] for name in decision.get("nodes") or [decision.get("node")] if name in index]
        if decision.get("incident") and not decision.get("to") and not subject.startswith("span/"):
            incident[nodes] = int(decision["incident"].removeprefix("incident-"), 16)
        if subject in deciders["notices"]["told"] and subject.partition("/")[0] not in _TOPICS_WITHOUT_MARKS:
            notice[nodes] = int(blake2b(repr((subject,)).encode(), digest_size=7).hexdigest(), 16)
    return records(incident=incident, notice=notice)
