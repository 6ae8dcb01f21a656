"""The words with which a notice resolves. They say that a node is back only if that was seen."""

from truckroll.engine import reasons, regional
from truckroll.engine.reasons import Wording
from truckroll_models.arrays import Flags, Indices


def why_over(words: Wording, served: Flags, topic: str, name: str | None, last: Indices) -> str:
    """`last` are the sites that it named until this step, and `name` is the one that it last told of alone."""
    if topic in regional.OVER:
        return regional.OVER[topic]
    if not len(last):
        return f"{reasons.title(name)} is no longer in the node table" if name else "its nodes have left the node table"
    return _of_several(words, served, topic, last) if len(last) > 1 else _of_one(words, served, topic, int(last[0]))


def _of_several(words: Wording, served: Flags, topic: str, sites: Indices) -> str:
    fleet, has_job = words.network.fleet, served[sites]
    seen, mains = fleet.seen[sites], fleet.watch.mains
    is_back = ~has_job & (seen["depth"] == 0) & (seen["owner"] == sites) & (seen["heard_at"] > 0) & ~seen["moved"]
    is_back &= mains.lost_since[sites] == 0
    ends = {
        "on a dispatch": has_job,
        "running, with no more sign of a power cut" if topic == "mains" else "back": is_back,
        "no longer in separate trouble": ~has_job & ~is_back,
    }
    counts = {end: int(flags.sum()) for end, flags in ends.items() if flags.any()}
    if len(counts) == 1:
        return f"{'both' if len(sites) == 2 else f'all {len(sites):,}'} nodes are {next(iter(counts))}"
    parts = (f"{count:,} {'is' if count == 1 else 'are'} {end}" for end, count in counts.items())
    return f"of {len(sites):,} nodes, {', and '.join(parts)}"


def _of_one(words: Wording, served: Flags, topic: str, site: int) -> str:
    network, fleet, title = words.network, words.network.fleet, reasons.title(words.network.site_names[site])
    if served[site]:
        return f"{title} now has a dispatch"
    if (owner := fleet.seen["owner"][site]) != site:
        return f"{title} is part of the trouble at {reasons.title(network.vertex_name(owner))}"
    if fleet.watch.mains.lost_since[site]:
        return f"{title} shows no more sign of a power cut, though it has not said that mains is back"
    if not (fleet.seen["heard_at"][site] or fleet.watch.mains.newest[site]):
        return f"{title} has been retired"
    if fleet.seen["moved"][site]:
        return f"the subscribers who were missing at {title} have turned up at its siblings"
    if topic == "mains" and not fleet.watch.mains.is_said_to_be_back(site):
        return f"{title} is running, though it has not said that mains is back"
    return f"{title}: mains power is back" if topic == "mains" else f"{title} is back{words.still_out_below(site)}"
