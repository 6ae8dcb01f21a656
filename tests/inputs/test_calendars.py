import json
from datetime import datetime
from email.message import EmailMessage

import pytest

from tests.inputs.samples import at, calendar, entry, notice, reasons, spans
from truckroll.inputs.common.parsed import Parsed
from truckroll.inputs.windows.bulletins import Noticeboard
from truckroll.topology import Node

WORK = ("hub-1", at(1, 17), at(5, 17))
LATER = "20260311T000000Z"


@pytest.mark.parametrize(
    ("impact", "counts"), [("OUTAGE", True), ("DEGRADED", True), ("NO-IMPACT", False), ("REDUCED-REDUNDANCY", False)]
)
def test_only_work_with_an_impact_is_a_window(translator, impact, counts):
    parsed = translator.translate(calendar(notice(circuits="IC-100001 ic-100002", impact=impact)))
    assert (spans(parsed), parsed.problems) == ([WORK] * counts, [])


@pytest.mark.parametrize(
    "update",
    [
        calendar(notice("SEQUENCE:2", "X-MAINTNOTE-STATUS:CANCELLED", circuits="")),
        calendar(notice("X-MAINTNOTE-STATUS:CANCELLED", stamp=LATER)),
        calendar(notice("SEQUENCE:2", impact="NO-IMPACT")),
        calendar("METHOD:CANCEL", entry("SEQUENCE:2")),
        calendar(entry("SEQUENCE:2", "STATUS:CANCELLED")),
    ],
)
def test_each_way_to_call_work_off_outlasts_a_late_original(translator, update):
    original = calendar(notice("SEQUENCE:1"))
    [opened], [closed] = translator.translate(original).events, translator.translate(update).events
    assert (closed.id, closed.cancelled) == (opened.id, True)
    assert WORK not in spans(translator.translate(original))


def test_an_update_moves_the_window_in_time_and_between_nodes(translator):
    translator.translate(calendar(notice("SEQUENCE:1")))
    parsed = translator.translate(calendar(notice("SEQUENCE:2", circuits="IC-100010", end="20260317T090000Z")))
    assert spans(parsed) == [("hub-1", None), ("hub-10", at(1, 17), at(9, 17))]


def test_the_highest_sequence_in_a_file_wins(translator):
    parsed = translator.translate(calendar(notice("SEQUENCE:2"), notice("SEQUENCE:1", end="20260318T000000Z")))
    assert spans(parsed) == [WORK]


@pytest.mark.parametrize("circuits", ["IC-100001", ""])
def test_work_that_is_completed_early_stops_holding_trucks(translator, circuits):
    translator.translate(calendar(notice()))
    done = notice("X-MAINTNOTE-STATUS:COMPLETED", circuits=circuits, stamp="20260317T030000Z")
    parsed = translator.translate(calendar(done))
    assert (spans(parsed), parsed.problems) == ([("hub-1", at(1, 17), at(3, 17))], [])


@pytest.mark.parametrize(
    ("lines", "nodes"),
    [
        (["LOCATION:hub-1", "SUMMARY:Swap the card that came from oak"], ["hub-1"]),
        (["LOCATION:Teams", "SUMMARY:Splice at Elm Street."], ["elm-street"]),
        (["SUMMARY:HUB-10 (north)"], ["hub-10"]),
        (["SUMMARY:hub-1\\, oak"], ["hub-1", "oak"]),
        (["SUMMARY:Carrier work on IC-100010"], ["hub-10"]),
        (["SUMMARY:hub-100\\, hub-1-b\\, sub-hub-1 and northern oaks"], []),
    ],
)
def test_an_ordinary_entry_names_its_node(translator, lines, nodes):
    parsed = translator.translate(calendar(entry(*lines)))
    assert ([w.node for w in parsed.events], reasons(parsed)) == (nodes, [] if nodes else ["unmatched"])


def test_a_series_keeps_its_local_hour_with_skipped_moved_and_cancelled_weeks(translator):
    def week(day, *lines, hour=2):
        start, end = (f";TZID=America/Denver:2026{day}T{h:02}0000" for h in (hour, hour + 1))
        return entry("SUMMARY:hub-1", *lines, start=start, end=end)

    series = week("1013", "RRULE:FREQ=WEEKLY;COUNT=5", "EXDATE:20261020T080000Z")
    before = translator.translate(calendar(series))
    moved = week("1028", "RECURRENCE-ID;TZID=America/Denver:20261027T020000", "SEQUENCE:1", hour=4)
    dropped = week("1110", "RECURRENCE-ID:20261110T090000Z", "SEQUENCE:1", "STATUS:CANCELLED")
    after = translator.translate(calendar(series, moved, dropped))
    assert [f"{w.start:%m-%d %H}" for w in before.events] == ["10-13 08", "10-27 08", "11-03 09", "11-10 09"]
    assert [w.cancelled or f"{w.start:%m-%d %H}" for w in after.events] == ["10-13 08", "10-28 10", "11-03 09", True]
    assert [w.id for w in after.events] == [w.id for w in before.events]
    alone = translator.translate(
        calendar("METHOD:CANCEL", week("1103", "RECURRENCE-ID:20261103T090000Z", "SEQUENCE:2"))
    )
    assert [(w.id, w.cancelled) for w in alone.events] == [(before.events[2].id, True)]


@pytest.mark.parametrize("with_the_series", [False, True])
def test_a_series_can_be_called_off_from_one_occurrence_on(translator, with_the_series):
    series = notice("RRULE:FREQ=DAILY;COUNT=4")
    windows = {window.id: window for window in translator.translate(calendar(series)).events}
    since = "RECURRENCE-ID;RANGE=THISANDFUTURE:20260319T010000Z"
    rest = notice(since, "SEQUENCE:2", "STATUS:CANCELLED", start="20260319T010000Z", end="20260319T050000Z")
    windows |= {each.id: each for each in translator.translate(calendar(*[series] * with_the_series, rest)).events}
    assert [window.start for window in windows.values() if not window.cancelled] == [at(1, 17), at(1, 18)]


@pytest.mark.parametrize(
    ("header", "start", "end", "span"),
    [
        ("PRODID:x", "20260317T020000", "20260317T060000", (at(1, 17), at(5, 17))),
        ("X-WR-TIMEZONE:America/Chicago", ";VALUE=DATE:20260317", ";VALUE=DATE:20260318", (at(5, 17), at(5, 18))),
        ("PRODID:x", *(f";TZID=Pacific Standard Time:20260317T0{h}0000" for h in (1, 2)), (at(8, 17), at(9, 17))),
    ],
)
def test_time_zones(translator_with, header, start, end, span):
    parsed = translator_with(timezone="Europe/Berlin").translate(calendar(header, notice(start=start, end=end)))
    assert spans(parsed) == [("hub-1", *span)]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (notice(uid="x", start=";TZID=Moon/Base:20260317T010000"), "time zone 'Moon/Base' is unknown"),
        (notice(uid="x", start="tomorrow"), "DTSTART"),
        (notice(uid="x", end="20260101T000000Z"), "ends before it starts"),
        (notice(uid="x", end="20270101T000000Z"), "the limit is 92"),
        (notice("RRULE:FREQ=SECONDLY", uid="x"), "more than 24 times a day"),
        (notice("RRULE:FREQ=DAILY;INTERVAL=0", uid="x"), "RRULE cannot be read"),
        (notice("RRULE:FREQ=HOURLY;BYMONTH=2;BYMONTHDAY=30", uid="x"), "never comes"),
        (notice(uid="x", circuits="IC-9"), "no node has 'IC-9'"),
    ],
)
def test_a_bad_entry_is_named_and_costs_no_other(translator, bad, cause):
    parsed = translator.translate(calendar(bad, notice()))
    [problem] = parsed.problems
    assert (spans(parsed), problem.where) == ([WORK], "calendar entry 'Planned work'")
    assert cause in problem.message


@pytest.mark.parametrize("line_end", [b"\n", b"\r", b"  \r\n"])
def test_line_ends_and_trailing_spaces(translator, line_end):
    assert spans(translator.translate(calendar(notice()).replace(b"\r\n", line_end))) == [WORK]


def test_a_calendar_attached_to_an_e_mail(translator):
    mail = EmailMessage()
    mail.set_content("See the attachment.")
    mail.add_attachment(calendar(notice()), "application", "ics")
    assert spans(translator.translate(mail.as_bytes())) == [WORK]


@pytest.mark.parametrize("name", ["arelion1", "gtt8", "ical1", "ical6", "ntt1"])
def test_real_notices_agree_with_the_reference_parser(translator_with, formats, name):
    [expected] = json.loads((formats / f"maintenance/bcop/{name}.expected.json").read_text())
    impacts = {circuit["circuit_id"]: circuit["impact"] for circuit in expected["circuits"]}
    translator = translator_with([Node(f"at {circuit}", circuits=(circuit,)) for circuit in impacts])
    parsed = translator.translate((formats / f"maintenance/bcop/{name}.ics").read_bytes())
    span = None if expected["status"] == "CANCELLED" else (expected["start"], expected["end"])
    assert {w.node: w.start and (w.start.timestamp(), w.end.timestamp()) for w in parsed.events} == {
        f"at {circuit}": span for circuit, impact in impacts.items() if impact == "OUTAGE"
    }
    assert not parsed.problems


def test_a_real_notice_with_no_end_is_refused(translator, formats):
    [problem] = translator.translate((formats / "maintenance/bcop/ical_no_end.ics").read_bytes()).problems
    assert "no DTEND" in problem.message


@pytest.mark.parametrize(
    ("name", "node", "until", "starts", "hours"),
    [
        ("bcop/ntt2", "FAKEID2", "2021-01-01", "2020-10-13T00:00", 48),
        ("calendar/issue_151*", "vespers", "2018-01-01", "2014-08-02T01:30 2015-08-02T02:00 2017-08-02T02:00", 1),
        ("calendar/issue_27*", "reoccur", "2021-01-01", "2020-04-26T12:00 2020-04-28T12:00", 0.5),
        ("calendar/issue_44*", "test2", "2021-01-01", "2020-08-13T23:00", 24),
        ("calendar/issue_62*", "karaoke", "2022-02-01", "2021-11-26T20:30 2021-12-17T20:30 2022-01-28T20:30", 0),
        ("calendar/x_wr*", "google", "2022-01-01", "2021-12-22T17:00 2021-12-23T02:00", 1),
    ],
)
def test_real_calendars(translator_with, formats, name, node, until, starts, hours):
    [path] = formats.glob(f"maintenance/{name}.ics")
    translator = translator_with([Node(node)])
    document = translator.read_document(path.read_bytes(), 0, datetime.fromisoformat(f"{until}T00:00Z").timestamp())
    parsed = Parsed(Noticeboard().enter(document.bulletins, translator.directory, 0))
    assert [f"{start:%Y-%m-%dT%H:%M}" for _, start, _ in spans(parsed)] == starts.split()
    assert {(end - start).total_seconds() / 3600 for _, start, end in spans(parsed)} == {hours}


@pytest.mark.parametrize(
    ("length", "hours"),
    [
        ("DURATION:PT6H", 6),
        ("DURATION:PT24H", 24),
        ("DURATION:P1D", 23),
        ("DURATION:P1DT1H", 24),
        ("DTEND;TZID=Europe/Berlin:{day}T060000", None),
    ],
)
@pytest.mark.parametrize("recurs", [False, True])
def test_hours_are_exact_and_days_follow_the_clock_when_summer_time_begins(translator, length, hours, recurs):
    day = "20260322" if recurs else "20260329"
    lines = [
        f"DTSTART;TZID=Europe/Berlin:{day}T000000",
        length.format(day=day),
        *["RRULE:FREQ=WEEKLY;COUNT=2"] * recurs,
    ]
    work = translator.translate(calendar("BEGIN:VEVENT", "UID:a", "SUMMARY:oak", *lines, "END:VEVENT")).events[-1]
    assert (work.start, (work.end - work.start).total_seconds() / 3600) == (at(23, 28), hours or 5 + recurs)


def in_own_zone(offset, uid):
    rule = ["DTSTART:16010101T000000", f"TZOFFSETFROM:{offset}", f"TZOFFSETTO:{offset}"]
    zone = ["BEGIN:VTIMEZONE", "TZID:Custom", "BEGIN:STANDARD", *rule, "END:STANDARD", "END:VTIMEZONE"]
    work = notice(uid=uid, start=";TZID=Custom:20260317T010000", end=";TZID=Custom:20260317T050000")
    return calendar(*(zone if offset else []), work)


def test_a_zone_that_a_calendar_defines_is_its_own(translator):
    first, second = in_own_zone("-0500", "a"), in_own_zone("-0800", "b")
    for messages in ([first, second], [first + second]):
        starts = [work.start for message in messages for work in translator.translate(message).events]
        assert starts == [at(6, 17), at(9, 17)]
    assert "is unknown" in translator.translate(in_own_zone(None, "c")).problems[0].message


@pytest.mark.parametrize("sender", ["noc@carrier.example", "prvs=01ab=noc@carrier.example", "SRS0=a=b=c@relay.example"])
def test_a_mailbox_with_envelope_lines_and_its_own_charset(translator, sender):
    head = f"From {sender}  Mon Mar 16 09:00:00 2026\nContent-Type: text/calendar; charset=iso-8859-1\n\n".encode()
    mails = (head + calendar(entry("SUMMARY:oak", uid=uid)).replace(b"oak", b"oak, S\xfcd") + b"\n" for uid in "ab")
    parsed = translator.translate(b"".join(mails))
    assert [(work.id, work.title) for work in parsed.events] == [("a@oak", "oak, S\xfcd"), ("b@oak", "oak, S\xfcd")]


@pytest.mark.parametrize("method", ["COUNTER", "DECLINECOUNTER", "reply", "REFRESH"])
def test_talk_about_the_work_changes_nothing(translator, method):
    translator.translate(calendar(notice()))
    talk = notice("STATUS:CANCELLED", start="20260324T010000Z", end="20260324T050000Z", stamp=LATER)
    parsed = translator.translate(calendar(f"METHOD:{method}", talk))
    assert (parsed.events, parsed.problems, len(parsed.left_out)) == ([], [], 1)
    assert spans(translator.translate(calendar(notice()))) == [WORK]


def test_an_added_night_leaves_the_first_and_is_cancelled_with_it(translator):
    [first] = translator.translate(calendar(notice())).events
    night = notice("SEQUENCE:1", start="20260318T010000Z", end="20260318T050000Z", stamp=LATER)
    added = translator.translate(calendar("METHOD:ADD", night))
    assert (spans(added), added.events[0].id != first.id) == ([("hub-1", at(1, 18), at(5, 18))], True)
    off = translator.translate(calendar("METHOD:CANCEL", entry("SEQUENCE:2", stamp="20260312T000000Z")))
    assert {window.id for window in off.events if window.cancelled} == {first.id, added.events[0].id}


VIENNA = ";TZID=Europe/Vienna"


@pytest.mark.parametrize(
    "lines",
    [
        "DTSTART;VALUE=DATE:{day} DTEND;VALUE=DATE:{day}",
        f"DTSTART{VIENNA};VALUE=DATE:{{day}} DTEND{VIENNA};VALUE=DATE:{{day}}",
        f"DTSTART{VIENNA};VALUE=DATE:{{day}} DTEND{VIENNA};VALUE=DATE:{{next}}",
        f"DTSTART{VIENNA}:{{day}}",
        f"DTSTART{VIENNA};VALUE=DATE:{{day}} DURATION:P0D",
        f"DTSTART{VIENNA}:{{day}}T000000 DTEND{VIENNA}:{{day}}T000000 X-MICROSOFT-CDO-ALLDAYEVENT:TRUE",
    ],
)
@pytest.mark.parametrize(("day", "rule"), [(20260329, ""), (20260322, "RRULE:FREQ=WEEKLY;COUNT=2")])
def test_an_all_day_entry_lasts_its_day_which_can_have_23_hours(translator_with, lines, day, rule):
    written = f"BEGIN:VEVENT UID:7 SUMMARY:oak {lines.format(day=day, next=day + 1)} {rule} END:VEVENT"
    parsed = translator_with(timezone="Europe/Vienna").translate(calendar(*written.split()))
    assert (spans(parsed)[-1], parsed.problems) == (("oak", at(23, 28), at(22, 29)), [])


def test_a_carriers_bare_date_for_both_ends_is_that_day(translator):
    parsed = translator.translate(calendar(notice(start="20260317Z", end="20260317Z")))
    assert spans(parsed) == [("hub-1", at(0, 17), at(0, 18))]


def test_a_window_can_be_withdrawn_from_a_node_that_was_renamed(translator_with):
    work = "SUMMARY:Splicing at hub-1"
    before, after, board = translator_with(), translator_with([Node("hub-one")]), Noticeboard()

    def push(translator, *lines):
        document = translator.read_document(calendar(entry(*lines)), 0, 0)
        return board.enter(document.bulletins, translator.directory, at(0).timestamp())

    [opened], [closed] = push(before, work), push(after, work, "SEQUENCE:1", "STATUS:CANCELLED")
    assert (closed.id, closed.node, closed.cancelled) == (opened.id, "hub-1", True)
