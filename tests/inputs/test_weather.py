import json
from datetime import datetime

import pytest

from tests.inputs.samples import at, cap, collection, feature, info, parameter, reasons, spans
from truckroll.errors import BadSetup, Failure
from truckroll.inputs.translator import pushed_windows
from truckroll.topology import Node

WIND = ("north", at(12), at(18))


def test_an_alert_has_one_id_at_each_node_through_updates_and_its_cancellation(translator):
    both = "MTZ301 MTZ302 MTZ400"
    first = translator.translate(cap("a", info(zones=both), info("Vents violents", both, language="fr-CA")))
    second = translator.translate(cap("b", info(zones=both, end=20), sent=11, kind="Update", refers=[("a", 10)]))
    third = translator.translate(cap("c", info(end=21), sent=12, kind="Update", refers=[("b", 11)]))
    last = translator.translate(cap("d", sent=13, kind="Cancel", refers=[("c", 12)]))
    assert spans(first) == [WIND, ("south", at(12), at(18))]
    assert spans(second) == [("north", at(12), at(20)), ("south", at(12), at(20))]
    assert spans(third) == [("north", at(12), at(21)), ("south", None)]
    assert ("north", None) in spans(last)
    assert {w.id for parsed in (first, second, third, last) for w in parsed.events} == {"a@north", "a@south"}
    assert [(w.time, w.title) for w in first.events] == [(None, "High Wind Warning")] * 2


def test_the_chain_survives_a_restart_and_a_redelivery(translator_with, positions):
    def after_a_restart(message):
        translator = translator_with()
        translator.pushed = pushed_windows(positions)
        positions.update((parsed := translator.translate(message)).positions)
        return [(w.id, w.cancelled) for w in parsed.events]

    after_a_restart(cap("a", info()))
    after_a_restart(cap("b", info(), sent=11, kind="Update", refers=[("a", 10)]))
    for _ in range(2):
        assert after_a_restart(cap("c", sent=12, kind="Cancel", refers=[("b", 11)])) == [("a@north", True)]


def test_a_damaged_position_is_reported():
    with pytest.raises(Failure, match="pushed-windows cannot be read"):
        pushed_windows({"pushed-windows": b"{"})


def test_an_alert_that_arrives_after_its_cancellation_stays_cancelled(translator):
    assert ("north", None) in spans(translator.translate(cap("b", sent=11, kind="Cancel", refers=[("a", 10)])))
    assert not translator.translate(cap("a", info())).events


def test_an_update_that_splits_an_alert_keeps_both_halves(translator):
    translator.translate(cap("a", info(zones="MTZ301 MTZ400")))
    halves = [cap(zone, info(zones=zone), sent=11, kind="Update", refers=[("a", 10)]) for zone in ("MTZ301", "MTZ400")]
    translator.translate(halves[0])
    assert spans(translator.translate(halves[1])) == [("south", at(12), at(18))]


def test_translations_sent_apart_are_one_window(translator):
    ids = [translator.translate(cap(f"2.49.DWD.PVW.1.{tongue}", info())).events[0].id for tongue in ("DEU", "ENG")]
    assert ids[0] == ids[1]


@pytest.mark.parametrize(
    "ending",
    [
        feature("b", action="CAN", sent=11),
        feature("b", action="UPG", sent=11),
        feature("b", action="EXP", sent=11),
        feature("b", action="CON", sent=11, response="AllClear"),
        feature("b", zones="", sent=11, messageType="Cancel", references=[{"identifier": "a"}]),
    ],
)
def test_each_way_to_end_an_alert(translator, ending):
    [opened] = translator.translate(collection(feature("a", action="NEW"))).events
    [closed] = translator.translate(json.dumps(ending).encode()).events
    assert (opened.end, closed.id, closed.cancelled) == (at(18), opened.id, True)


def test_a_node_in_two_zones_keeps_its_window_while_either_has_it(translator):
    translator.translate(collection(feature("a", "MTZ301 MTZ302", "NEW")))
    assert spans(translator.translate(collection(feature("b", "MTZ301", "CAN", sent=11)))) == [WIND]
    assert spans(translator.translate(collection(feature("c", "MTZ302", "CAN", sent=12)))) == [("north", None)]


def test_the_end_of_the_hazard_comes_before_the_expiry_of_the_message(translator):
    vtec = parameter("VTEC", "/O.NEW.KTFX.HW.W.0001.260316T1200Z-260316T1800Z/")
    ending = parameter("eventEndingTime", at(18).isoformat())
    for number, more in enumerate((vtec, ending)):
        assert spans(translator.translate(cap(number, info(end=13, more=more)))) == [WIND]


@pytest.mark.parametrize(
    ("message", "counts"),
    [
        (cap("a", info(), status="Test"), False),
        (cap("a", info(), status="Exercise"), False),
        (cap("a", info("Required Monthly Test")), False),
        (cap("a", info("Dense Fog Advisory")), False),
        (cap("a", info("Air Quality Alert")), False),
        (cap("a", info("Wind Chill Warning")), False),
        (cap("a", info("Boil water", category="Health")), False),
        (cap("a", info("Sumu", language="fi"), info("Fog")), False),
        (cap("a", info("Sumu", language="fi", more=parameter("awareness_type", "4; Fog"))), False),
        (cap("a", info("Wind", more=parameter("awareness_level", "1; green; Minor"))), False),
        (cap("a", info("Myrsky", language="fi")), True),
        (cap("a", info("Freezing Rain Warning")), True),
        (cap("a", info("Severe weather")), True),
        (cap("a", info("Winter Weather Advisory")), True),
        (cap("a", info("Earthquake", category="Geo")), True),
    ],
)
def test_only_real_hazards_to_plant_count(translator, message, counts):
    parsed = translator.translate(message)
    assert (spans(parsed), bool(parsed.left_out), parsed.problems) == ([WIND] * counts, not counts, [])


def test_the_settings_overrule_the_list_of_hazards(translator_with):
    translator = translator_with(weather={"also": ["heat"], "ignore": ["watch"]})
    assert spans(translator.translate(cap("a", info("Heat Advisory")))) == [WIND]
    assert not translator.translate(cap("b", info("High Wind Watch"))).events


def test_a_county_matches_without_its_leading_zero(translator):
    assert spans(translator.translate(cap("a", info(zones="030049")))) == [("south", at(12), at(18))]


def test_shapes_match_the_points_of_nodes(translator_with):
    translator = translator_with([Node("in", zones=("geo:10.2,-20.2",)), Node("out", zones=("geo:10.9,-20.9",))])
    ring = [(10, -20), (11, -20), (10, -21), (10, -20)]
    geometry = {"type": "Polygon", "coordinates": [[point[::-1] for point in ring]]}
    for message in (
        cap("a", info(zones="", more=f"<area><polygon>{' '.join(f'{y},{x}' for y, x in ring)} </polygon></area>")),
        cap("b", info(zones="", more="<area><circle>10,-20 50</circle></area>")),
        collection(feature("c", "") | {"geometry": geometry}),
    ):
        assert spans(translator.translate(message)) == [("in", at(12), at(18))]
    with pytest.raises(BadSetup, match="write a point as"):
        translator_with([Node("a", zones=("geo:100",))])


def test_an_atom_feed_with_the_fields_in_its_entries(translator):
    entries = "".join(
        f"""<entry><id>x</id><updated>{at(10).isoformat()}</updated><cap:event>Wind</cap:event><cap:status>Actual</cap:status>
        <cap:message_type>Alert</cap:message_type><cap:onset>{at(12).isoformat()}</cap:onset>
        <cap:expires>{at(18).isoformat()}</cap:expires>
        <cap:geocode><valueName>UGC</valueName><value>{zones}</value></cap:geocode></entry>"""
        for zones in ("MTZ001 MTZ301", "MTZ400")
    )
    feed = (
        f'<feed xmlns="http://www.w3.org/2005/Atom" xmlns:cap="urn:oasis:names:tc:emergency:cap:1.2">{entries}</feed>'
    )
    assert spans(translator.translate(feed.encode())) == [WIND, ("south", at(12), at(18))]


def test_problems_are_named_and_cost_no_neighbour(translator):
    parsed = translator.translate(collection({}, feature("a", ends="soon"), feature("b", "TXZ001"), feature("c")))
    assert spans(parsed) == [WIND]
    assert [(p.reason, p.where, p.name) for p in parsed.problems] == [
        ("invalid", "feature 1", None),
        ("invalid", "alert 'a'", None),
        ("unmatched", "alert 'b'", "TXZ001"),
    ]


@pytest.mark.parametrize(
    "xml", [cap("a", info())[:-9], b'<!DOCTYPE a [<!ENTITY e "x">]><alert>&e;</alert>', b"<html/>"]
)
def test_broken_xml_and_entities_are_refused(translator, xml):
    assert reasons(translator.translate(xml)) == ["malformed"]


@pytest.mark.parametrize(
    ("name", "zone", "expected"),
    [
        ("cap/dwd-update.xml", "814626190", ["2022-08-26T20:03Z 2022-08-26T21:00Z"]),
        ("cap/envcanada-update.xml", "3537001", ["cancelled"]),
        ("cap/inmet-polygon-trailing-space.xml", "geo:-5.2,-35.6", ["2022-08-12T18:00Z 2022-08-14T13:00Z"]),
        ("cap/ipaws-cancel-no-info.xml", "NVZ001", ["cancelled"]),
        ("cap/israel-flood.xml", "IL042", ["2025-03-06T20:00Z 2025-03-07T12:00Z"]),
        ("cap/meteofrance-multi-area.xml", "FR623", ["2022-08-10T14:11Z 2022-08-11T14:00Z"]),
        ("cap/nws-1.1-blizzard.xml", "MNZ021", ["2021-12-27T16:08Z 2021-12-28T00:00Z"]),
        ("cap/nws-1.1-flash-flood-watch.xml", "030049", ["2010-08-30T10:07Z 2010-08-30T18:00Z"]),
        ("nws-geojson/2019-flood-watch.json", "WAZ039", ["2019-12-20T21:34Z 2019-12-22T18:00Z"]),
        ("nws-geojson/2025-12-15-national-subset.json", "AKZ322", ["2025-12-15T21:02Z 2025-12-16T18:00Z"]),
        ("nws-geojson/2025-12-15-national-subset.json", "CAZ371", []),
        ("nws-geojson/2025-12-15-national-subset.json", "ALZ065", []),
        ("nws-geojson/2026-heat-advisory.json", "MTZ301", []),
        ("nws-geojson/empty.json", "MTZ301", []),
    ],
)
def test_real_alerts(translator_with, formats, name, zone, expected):
    parsed = translator_with([Node("n", zones=(zone,))]).translate((formats / "weather" / name).read_bytes())
    assert spans(parsed) == [
        ("n", None) if span == "cancelled" else ("n", *map(datetime.fromisoformat, span.split())) for span in expected
    ]
    assert set(reasons(parsed)) <= {"unmatched"}


def atom_entry(event="Wind", title="Orange Wind Warning", area='<link href="/?geocode=EMMA_ID%3AMTZ301"/>'):
    times = f"<sent>{at(10).isoformat()}</sent><onset>{at(12).isoformat()}</onset>"
    fields = f"<id>a</id><status>Actual</status><message_type>Alert</message_type><event>{event}</event>{times}"
    return f"<feed><entry>{fields}<title>{title}</title>{area}</entry></feed>".encode()


@pytest.mark.parametrize(
    ("words", "counts"),
    [
        ({}, True),
        ({"title": "Green River flood warning"}, True),
        ({"event": "Green warning for thunderstorm"}, False),
        ({"title": "Green Wind Warning issued for Limburg"}, False),
        ({"event": "Vigilance verte orages"}, False),
    ],
)
def test_meteoalarms_atom_entry_has_its_code_in_a_link_and_its_level_in_words(translator, words, counts):
    parsed = translator.translate(atom_entry(**words))
    assert (spans(parsed), parsed.problems) == ([("north", at(12), at(18))] * counts, [])


@pytest.mark.parametrize(
    ("shape", "readable"),
    [
        ("<polygon>+41,-118 +41,-117 +40,-117, +40,-118, +41,-118</polygon>", True),
        ("<polygon>41, -118\n41, -117; 40, -117 40, -118</polygon>", True),
        ("<polygon>41 -118 41 -117 40 -117 40 -118</polygon>", True),
        ("<polygon>41,-118,0 41,-117,0 40,-117,0 40,-118,0</polygon>", True),
        ("<circle>40.5, -117.5, 10</circle>", True),
        ("<polygon>-118,41 -117,41 -117,40 -118,40</polygon>", False),
        ("<polygon>41N,118W 41N,117W 40N,117W</polygon>", False),
        ("<circle>40.5,-117.5</circle>", False),
    ],
)
def test_a_shape_is_read_however_it_is_punctuated_or_else_is_named(translator_with, shape, readable):
    parsed = translator_with([Node("a", zones=("geo:40.5,-117.5",))]).translate(atom_entry(area=shape))
    assert [alert.node for alert in parsed.events] == ["a"] * readable
    assert [problem.message.split()[1] in shape for problem in parsed.problems] == [True] * (not readable)


@pytest.mark.parametrize(
    ("code", "nodes"),
    [
        ("532003", ["county", "part"]),
        ("132003", ["county"]),
        ("032003", ["county", "part"]),
        ("032000", ["county", "part"]),
        ("532005", []),
    ],
)
def test_a_same_code_for_a_part_of_a_county_or_a_whole_state(translator_with, code, nodes):
    translator = translator_with([Node("county", zones=("32003",)), Node("part", zones=("532003",))])
    parsed = translator.translate(collection(feature("a", geocode={"SAME": [code]})))
    assert [alert.node for alert in parsed.events] == nodes
