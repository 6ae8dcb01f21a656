"""The engine of format 1 as that of format 2. Whatever is not named here starts afresh, or format 3 would drop it.

Format 1 kept spans of time ("dark for 12 minutes") where format 2 keeps moments, and it had rules outside the model
where format 2 has causes inside it. Its vertices are the same but for the root, which comes last.
"""

from collections import defaultdict
from datetime import datetime
from itertools import product
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from truckroll.store.formats import snapshot, v1

Plain = dict[str, Any]
Arrays = dict[str, NDArray[Any]]

_SILENT, _CUT = v1.DAMAGE.index("silent"), v1.DAMAGE.index("cut")
_STATES = [f"{damage} {outage}" for damage, outage in product(v1.DAMAGE, v1.OUTAGE)]
_STATES += ["none upstream", "none blind", "none transit", "none crowded"]
# Format 1 called a node unpowered whenever a rule explained its darkness. The rules stood for these causes.
_IN_A_GROUP = {"none unpowered": 0.5, "none upstream": 0.45, "cut none": 0.05}
_AFTER_A_REPORT = {
    "no_fault": {"none blind": 0.9, "cut none": 0.1},
    "upstream": {"none upstream": 0.9, "cut none": 0.1},
    "repaired": {"cut none": 1.0},
}
_NOTICES_OF_TROUBLE = ("outage", "mains", "common_cause", "prober", "never_answered")
_FIRST_LOST, _FIRST_SENT = 0.2, 10  # format 1 stored this prior with the counts of usual loss


def upgraded(old: v1.RawSnapshot) -> snapshot.Snapshot:
    state, clock, step = old.state, old.state["clock"], old.state["policy"]["step_seconds"]
    last_step = max(0, clock["step_end"] - step * (1 + clock["skipped_steps"]))
    nodes, model = (msgspec.Raw(msgspec.json.encode(state[name])) for name in ("nodes", "model"))
    kept = {name: state[name] for name in ("learning", "forecasts", "clock", "seen", "accepted", "rejected")}
    new = kept | {"facts": _facts(state["facts"]), "deciders": _deciders(state, last_step)}
    return snapshot.Snapshot(snapshot.StoredSetup(nodes, state["policy"], model), new, _arrays(old, last_step))


def _facts(old: Plain) -> Plain:
    by_node = defaultdict(list)
    for time, name in old["callers"]:
        by_node[name].append(time)
    last = max((time for time, _ in old["callers"]), default=0)
    callers = {"by_node": by_node, "rang_lately": old["rang_lately"], "total": len(old["callers"]), "last": last}
    return {"windows": {"versions": old["windows"]["versions"]}, "callers": callers, "muted_until": old["muted_until"]}


def _reports(state: Plain) -> Plain:
    """A hold had one end for faults that pings show and one for silent ones, and did not always say what began it."""
    now = state["clock"]["now"] or 0
    longest, reports = 3600 * state["policy"]["dispatch"]["hold_hours"], {}
    for name, hold in state["deciders"]["dispatcher"]["holds"].items():
        visible, silent = hold["visible_until"], hold["silent_until"]
        time = min(now, max(visible, silent) - longest)
        result = state["facts"]["reported"].get(name, "repaired" if silent < visible else "no_fault")
        if visible > now:  # now that a hold covers every fault, a mended node must not keep one for a day
            until = visible if name in state["facts"]["reported"] else min(visible, now + 1800)
            reports[name] = {"result": result, "time": time, "held_until": until}
        elif silent > now + 6 * 3600:  # longer than the end of a dispatch gave, so a crew has been there
            reports[name] = {"result": result, "time": time, "held_until": time + 7200}
    return reports


def _deciders(state: Plain, last_step: float) -> Plain:
    old, facts = state["deciders"], state["facts"]
    still_open, jobs, told = {}, {}, {}
    groups = {
        incident: {"since": group["since"], "region": group["region"] or "", "last_seen": last_step}
        for incident, group in old["incidents"]["groups"]["by_incident"].items()
    }
    for subject, decision in old["ledger"]["open"].items():
        topic, _, key = subject.partition("/")
        if topic == "dispatch":
            truck, taken = old["dispatcher"]["trucks"][key], decision.get("acknowledged", False)
            jobs[subject] = {
                "site": key,
                "sent": truck["sent"],
                "stage": "faded" if truck["faded"] else "stale" if decision.get("stale") else "open",
                "seen": truck["kind"] != _SILENT,
                "dark": truck["kind"] == _CUT,
                "without_mains": key in facts["mains_lost"],
                "taken": taken,
                "began": datetime.fromisoformat(decision["time"]).timestamp() if taken else truck["sent"],
            }
        elif topic == "mains" and key in facts["mains_lost"] and decision["incident"] not in groups:
            # Nodes that lose mains together now share one notice, under their incident.
            region = decision.get("regions", [""])[-1]
            since, subject = facts["mains_lost"][key]["since"], f"mains/{decision['incident']}"
            groups[decision["incident"]] = {"since": since, "region": region, "last_seen": last_step}
        if topic in _NOTICES_OF_TROUBLE:
            told[subject] = {"site": key} if topic == "outage" else {}
        still_open[subject] = decision
    return {
        "ledger": old["ledger"] | {"open": still_open},
        "dispatcher": {"jobs": jobs, "reports": _reports(state), "incidents": {"groups": groups}},
        "notices": {"told": told},
        "desk": old["desk"],
        "last_step": last_step,
        "next_slow_review": old["next_slow_review"],
    }


def _arrays(old: v1.RawSnapshot, last_step: float) -> Arrays:
    facts, index = old.state["facts"], {node["name"]: i for i, node in enumerate(old.state["nodes"])}
    memory, evidence, newest = (_with_root(old.arrays[name]) for name in ("memory", "evidence", "newest_ping"))
    memory[["since_ping", "unheard"]][-1] = np.inf

    def ago(minutes: NDArray[Any]) -> NDArray[Any]:
        """0 stands for never."""
        return np.where(minutes < np.inf, last_step - 60 * minutes, 0)

    belief = _belief(old, index)
    lossy = sum(belief[name] for name in ("none busy", "degraded none", "degraded busy")) > 0.5
    dark_for, trouble_for, heard_at = memory["dark_for"], memory["trouble_for"], ago(memory["since_ping"])
    dark_since = np.where(dark_for > 0, heard_at - 60 * dark_for, 0)
    onset = np.where(trouble_for > 0, ago(trouble_for), 0)
    arrays = {name: old.arrays[name] for name in ("trace", "pings", "earlier_pings")} | {"belief": belief}
    arrays["status"] = records(
        onset=onset,
        damage=np.sum([belief[name] for name in _STATES if not name.startswith("none")], axis=0),
        trouble=1 - belief["none none"],
        own_dark=(trouble_for > 0) & ~lossy,
        storm=np.concatenate([np.zeros(len(index)), old.arrays["region_belief"][:, 1].sum(axis=1), [0]]),
        dark=(dark_for > 0) & memory["answered"],
        symptom_since=np.where(dark_for > 0, dark_since, onset),
        symptom_for=np.maximum(dark_for, trouble_for),
        heard_at=ago(memory["unheard"]),
        **{name: memory[name] for name in ("healthy_for", "interval", "bypassed")},
    )
    # A sensor that has arrays is awake, so those that have heard nothing get none.
    if newest.any() or memory["answered"].any():
        arrays["pings.evidence"] = records(sent=evidence["sent"], lost=evidence["lost"])
        arrays["pings.memory"] = records(
            heard_at=heard_at,
            newest=newest,
            answer_at=np.where(dark_for == 0, heard_at, 0),
            dark_since=dark_since,
            dark_packets=10 * dark_for,
            lossy_since=onset * lossy,
            usual_lost=np.maximum(0, memory["usual_lost"] - _FIRST_LOST),
            usual_sent=np.maximum(0, memory["usual_sent"] - _FIRST_SENT),
            recent_lost=memory["burst_lost"],
            recent_sent=memory["burst_sent"],
            interval=memory["interval"] * (heard_at > 0),
            ever_answered=memory["answered"],
        )
    if (missed := old.arrays["desk"]["missed"])[0] < np.inf:
        arrays["call_feed"] = records(heard=evidence["callers"].sum(keepdims=True), missed=missed)
        arrays["calls.evidence"] = records(callers=evidence["callers"])
    if facts["mains_reported"]:
        arrays["power.memory"] = _power(facts, index, len(memory))
    return arrays


def _power(facts: Plain, index: dict[str, int], vertices: int) -> NDArray[np.void]:
    newest, lost_since, died = np.zeros((3, vertices))
    for name, time in facts["mains_reported"].items():
        newest[index[name]] = time
    for name, loss in facts["mains_lost"].items():
        lost_since[index[name]], died[index[name]] = loss["since"], loss["went_dark"]
    return records(newest=newest, lost_since=lost_since, died=died > 0)


def _belief(old: v1.RawSnapshot, index: dict[str, int]) -> NDArray[np.void]:
    nodes, regions, facts = old.arrays["belief"], old.arrays["region_belief"].sum(axis=1), old.state["facts"]
    columns = np.zeros((len(nodes) + len(regions) + 1, len(_STATES)), np.float32)
    columns[: len(nodes), : len(v1.DAMAGE) * len(v1.OUTAGE)] = nodes.reshape(-1, len(v1.DAMAGE) * len(v1.OUTAGE))
    belief = columns.view([(name, "f4") for name in _STATES])[:, 0]
    belief["none none"][-1] = 1
    for name, column in zip(("none none", "none transit", "none crowded"), regions.T, strict=True):
        belief[name][len(nodes) : -1] = column
    causes = dict.fromkeys(facts["in_group"], _IN_A_GROUP)
    causes |= {name: _AFTER_A_REPORT[found] for name, found in facts["reported"].items() if found != "power"}
    for name in causes.keys() - facts["mains_lost"].keys():
        node = belief[index[name]]
        explained, node["none unpowered"] = node["none unpowered"], 0
        for cause, share in causes[name].items():
            node[cause] += share * explained
    return belief


def _with_root(rows: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([rows, np.zeros(1, rows.dtype)])


def records(**columns: NDArray[Any]) -> NDArray[np.void]:
    return np.asarray(np.rec.fromarrays(list(columns.values()), [(name, it.dtype) for name, it in columns.items()]))
