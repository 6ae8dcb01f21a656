import phonenumbers
import pytest

from tests.inputs.samples import NOW, at, reasons
from truckroll.errors import BadSetup
from truckroll.events import Call
from truckroll.inputs.calls.records import read_export
from truckroll.inputs.tables.subscribers import canonical
from truckroll.topology import Node

TABLE = (
    "Subscribers\nAccount;Phone number;Node\nA-77;(415) 555-0123, 415.555.0199;Elm-Street\nA-78;+44 20 7946 0018;oak\n"
)


@pytest.fixture
def with_table(translator_with, tmp_path):
    def build(table=TABLE, timezone="UTC", **calls):
        (tmp_path / "subscribers.csv").write_text(table)
        return translator_with(timezone=timezone, calls={"subscribers": tmp_path / "subscribers.csv", **calls})

    return build


@pytest.fixture
def export(with_table, tmp_path):
    def read(text, **settings):
        translator = with_table(**settings)
        (tmp_path / "calls.csv").write_text(text)
        return read_export(tmp_path / "calls.csv", translator.subscribers, translator.settings.calls, translator.zone)

    return read


def arrival(caller, queue="support"):
    return f"{NOW:.0f}|17.1|{queue}|NONE|ENTERQUEUE||{caller}|1\n".encode()


@pytest.mark.parametrize("country", [None, "us"])
@pytest.mark.parametrize(
    ("caller", "found"),
    [
        *((n, ("elm-street", "a-77")) for n in ("4155550123", "+1 415-555-0199", "14155550123", "415 555 0123 x2")),
        *((n, ("elm-street", "a-77")) for n in ('"Home" <sip:+14155550123@pbx;user=phone>', "tel:4155550123", "a-77")),
        *((n, ("oak", "a-78")) for n in ("+442079460018", "+44 (0)20 7946 0018")),
        ("anonymous", (None, None)),
        ("", (None, None)),
    ],
)
def test_a_caller_is_found_however_the_number_is_spelled(with_table, country, caller, found):
    parsed = with_table(country=country).translate(arrival(caller))
    assert parsed.events == [Call(time=at(12), id="17.1", node=found[0], caller=found[1])]
    assert not parsed.problems


@pytest.mark.parametrize("country", [None, "GB"])
@pytest.mark.parametrize("caller", ["020 7946 0018", "00442079460018", "442079460018", "2079460018"])
def test_trunk_and_international_prefixes(with_table, country, caller):
    assert with_table(country=country).translate(arrival(caller)).events[0].node == "oak"


def test_the_example_numbers_of_every_country_agree_with_libphonenumber():
    forms = phonenumbers.PhoneNumberFormat
    for country in phonenumbers.SUPPORTED_REGIONS:
        for kind in (phonenumbers.PhoneNumberType.FIXED_LINE, phonenumbers.PhoneNumberType.MOBILE):
            number = phonenumbers.example_number_for_type(country, kind)
            if number and number.national_number >= 10**6:
                written = [phonenumbers.format_number(number, form) for form in (forms.NATIONAL, forms.INTERNATIONAL)]
                assert {canonical(text, country) for text in written} == {
                    f"+{number.country_code}{number.national_number}"
                }


def test_an_unknown_caller_counts_for_staffing_and_is_never_quoted(with_table):
    parsed = with_table().translate(arrival("2125550100"))
    assert ([call.node for call in parsed.events], reasons(parsed)) == ([None], ["unmatched"])
    assert "2125550100" not in repr(parsed.problems)


def test_a_number_at_two_sites_tells_of_neither(with_table):
    assert with_table("phone,node\n5550100,oak\n555-0100,hub-1\n").subscribers.locate("5550100") == ("5550100", None)


def test_our_own_call_event_is_placed_by_its_caller(with_table):
    parsed = with_table().translate(b'{"type":"call","caller":"+14155550123"}\n{"type":"call","caller":"Z-1"}')
    assert parsed.events == [Call(node="elm-street", caller="a-77"), Call(caller="Z-1")]


def test_only_arrivals_in_the_named_queues_count(with_table):
    log = arrival("a-77") + b"1773662401|17.1|support|SIP/1|CONNECT|1|2\n" + arrival("a-78", "billing") + b"rubbish\n"
    parsed = with_table(queues=["Support"]).translate(log)
    assert [call.node for call in parsed.events] == ["elm-street"]
    assert (parsed.left_out, [p.where for p in parsed.problems]) == (("call to the queue 'billing'",), ["line 4"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,node\nx,oak\n", "needs the columns"),
        ("phone,node\n5550100,ash\n", "line 2: the node 'ash' is not in the node table"),
        ("phone,node\n4.15556E+09,oak\n", "line 2: a spreadsheet has rounded the number"),
    ],
)
def test_a_bad_subscriber_table(with_table, table, message):
    with pytest.raises(BadSetup, match=message):
        with_table(table)


@pytest.mark.parametrize(
    "text",
    [
        "time,phone\n2026-03-16T12:00:00Z,4155550123\n2026-03-02T12:00:00Z,4155550123\n",
        "Tickets\n\nCreated at;Account No.\n02.03.2026 13:00;A-77\n16.03.2026 13:00;A-77\nTotal;2\n",
        "Date,Time,Caller ID\n3/2/26,1:00 PM,4155550123\n3/16/26,1:00:00 PM,4155550123\n",
        'calldate,src\n"March 2, 2026 13:00",4155550123\n2026-03-16 13:00:00,4155550123\n',
        "opened,account\n46083.541666667,A-77\n46097.541666667,A-77\n",
    ],
)
def test_exports_as_they_are_saved(export, text):
    parsed = export(text, timezone="Europe/Berlin")
    assert parsed.events == [Call(time=at(12, day), node="elm-street", caller="a-77") for day in (2, 16)]
    assert not parsed.problems


def test_an_export_with_its_own_titles_nodes_and_queues(export):
    text = (
        "Ticket,When,Cabinet,Queue\n1,2026-03-16 12:00,oak,faults\n2,2026-03-16 12:00,oak,sales\n3,never,oak,faults\n"
    )
    parsed = export(text, columns={"time": "When", "node": "Cabinet"}, queues=["faults"])
    assert (parsed.events, [p.where for p in parsed.problems]) == ([Call(time=at(12), id="1", node="oak")], ["line 4"])


def test_an_ambiguous_date_is_not_guessed(export):
    text = "time,account\n02/03/2026 12:00,A-77\n"
    with pytest.raises(BadSetup, match=r"line 2: .*--date-order"):
        export(text)
    assert export(text, date_order="dmy").events[0].time == at(12, 2)


@pytest.mark.parametrize(
    ("name", "times"),
    [("2010-excerpt", []), ("restarts-only", []), ("enterqueue-without-exit", [1167421685, 1167099900, 1168222540])],
)
def test_real_queue_logs(with_table, formats, name, times):
    translator = with_table("phone,node\n+1 (555) 555-1234,oak\n")
    parsed = translator.translate((formats / f"calls/asterisk-queue-log/{name}.log").read_bytes())
    assert [(call.time.timestamp(), call.node) for call in parsed.events] == [(time, "oak") for time in times]
    assert not parsed.problems


def summary(parsed):
    assert not parsed.problems
    return [(type(e).__name__, e.time.hour, e.node, getattr(e, "result", e.id)) for e in parsed.events]


def master_row(source="4155550123", context="from-trunk", channel="PJSIP/t-1", queue="support", extras=',"17.1",""'):
    times = '"2026-03-16 12:00:00","","2026-03-16 12:03:00",180,175'
    route = f'"{source}","500","{context}","""Home"" <{source}>","{channel}","","Queue","{queue},t"'
    return f'"",{route},{times},"ANSWERED","DOCUMENTATION"{extras}\n'


@pytest.mark.parametrize(
    "text",
    [
        "id,calldate,src,dst,dcontext,uniqueid,linkedid\n"
        "2,2026-03-16 12:00:01,4155550123,101,from-internal,17.3,17.1\n"
        "1,2026-03-16 12:00:00,4155550123,500,from-trunk,17.1,17.1\n"
        "3,2026-03-16 12:05:00,4155550100,4155550123,from-internal,18.1,18.1\n"
        "4,2026-03-16 12:06:00,101,102,office,19.1,19.1\n",
        "Call ID,Start time,From,Direction\n17.1,2026-03-16 12:00,4155550123,Inbound\n"
        "17.1,2026-03-16 12:01,4155550123,Inbound\n18,2026-03-16 12:00,4155550123,Outgoing\n",
        master_row() * 2
        + master_row(channel="Local/101@from-queue-1;2", extras=',"17.3",""')
        + master_row(queue="sales", extras=',"18.1",""'),
        master_row(extras=',"17.1","","","17.1",5') + master_row(extras=',"17.2","","","17.1",6'),
        "id,time,callid,queuename,agent,event,data1,data2\n"
        "1,2026-03-16 12:00:00,17.1,support,NONE,ENTERQUEUE,,4155550123\n"
        "2,2026-03-16 12:00:08,17.1,support,A,CONNECT,8,\n3,2026-03-16 12:09:00,NONE,support,A,PAUSE,,\n",
        f"time,callid,queuename,event,data\n{NOW:.0f},17.1,support,ENTERQUEUE,|4155550123|1\n",
    ],
)
def test_a_phone_systems_rows_give_one_call_for_each_that_came_in(export, text):
    assert summary(export(text, queues=["support"])) == [("Call", 12, "elm-street", "17.1")]


@pytest.mark.parametrize(("title", "separator"), [("", ","), ("Calls\n\n", ";")])
def test_asterisks_own_file_with_no_ids(export, title, separator):
    assert (
        summary(export(title + master_row(extras="").replace(",", separator) * 2))
        == [("Call", 12, "elm-street", None)] * 2
    )


def test_closed_tickets_give_outcomes_in_the_users_own_words(export):
    text = """Ticket,Created at,Closed at,node,Account,Resolution
    1,2026-03-16 01:00,2026-03-16 09:00,oak,,Fibre  SPLICED
    2,2026-03-16 02:00,2026-03-16 08:00,,A-77,No fault
    3,2026-03-16 03:00,-,oak,,
    4,2026-03-16 04:00,2026-03-16 07:00,oak,,Solved
    5,2026-03-16 05:00,2026-03-16 07:00,oak,,Duplicate
    """
    parsed = export(text, results={"repaired": ["Fibre spliced"], "ignore": ["duplicate"]})
    assert summary(parsed)[4:] == [
        ("Call", 5, "oak", "5"),
        ("Outcome", 8, "elm-street", "no_fault"),
        ("Outcome", 9, "oak", "repaired"),
    ]
    assert parsed.left_out == ("ticket closed with the result 'Solved'; see [calls.results]",)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("node,Closed date,Closed time,Result\noak,16/03/2026,13:00,power\n", {}),
        ("node,Done,Found\noak,2026-03-16 13:00,power\n", {"closed": "Done", "result": "Found"}),
    ],
)
def test_a_crews_job_list_gives_outcomes_only(export, text, columns):
    assert summary(export(text, columns=columns, timezone="Europe/Berlin")) == [("Outcome", 12, "oak", "power")]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Date,node,Time\n2026-03-16 12:00:00,oak,0:45\n", {}),
        ("Date,node,Time\n46097.5,oak,0:45\n", {}),
        ("Created at,node,Date,Time\n2026-03-16 12:00,oak,2026-03-20,0:45\n", {}),
        ("Call time,node,Start\n00:03:10,oak,16/03/2026 12:00\n", {}),
        ("Date,node,Time\n2026-03-16 00:00:00,oak,12:00\n", {}),
        ("Date,node,Time\n46097,oak,12:00\n", {}),
        ("Day,node,Time\n2026-03-16,oak,12:00\n", {}),
        ("Date,node,Time\n2026-03-16,oak,12:00\n", {"time": "Date"}),
        ("Date,node,Time,Created at\n2026-03-16,oak,12:00,2026-03-20 09:00\n", {"time": "Time"}),
        ("Logged,node,Date,Time\n2026-03-16 12:00,oak,2026-03-20,0:45\n", {"time": "Logged"}),
        ("node,Closed date,Closed time,Result\noak,2026-03-16 12:00,0:45,power\n", {}),
        ("Date,Time,Start time,node\n2026-03-16,0:45,12:00,oak\n", {}),
        ("Created date,Call time,Created time,node\n2026-03-16,00:03:12,12:00,oak\n", {}),
        ("node,Resolved time,Closed,Result\noak,26:10,2026-03-16 12:00,power\n", {}),
    ],
)
def test_the_time_spent_is_not_taken_for_the_time_of_day(export, text, columns):
    parsed = export(text, columns=columns)
    assert ([event.time for event in parsed.events], parsed.problems) == ([at(12)], [])


def test_a_length_of_time_beside_a_bare_date_is_refused(export):
    with pytest.raises(BadSetup, match="line 3: 26:30 shows that the column 'Time' holds lengths of time"):
        export("Date,node,Time\n2026-03-16,oak,0:45\n2026-03-17,oak,26:30\n")


def test_a_column_of_short_times_is_read_only_if_the_user_says_that_they_are_of_the_night(export):
    text = "Date,node,Time\n" + "".join(f"2026-03-16,oak,{clock}\n" for clock in ("0:00", "1:00", "6:00"))
    with pytest.raises(BadSetup, match="most of the column 'Time' is under 4:00"):
        export(text)
    assert [event.time for event in export(text, columns={"time": "Time"}).events] == [at(0), at(1), at(6)]


@pytest.mark.parametrize("row", ["4155550123,1.77367E+09", "4.15556E+09,1773669900.1"])
def test_ids_or_numbers_that_a_spreadsheet_has_rounded_are_refused(export, row):
    with pytest.raises(BadSetup, match="line 2: a spreadsheet has rounded the number"):
        export(f"calldate,src,uniqueid\n2026-03-16 14:05,{row}\n2026-03-16 15:40,{row}\n")


def test_a_nodes_accent_may_be_a_character_of_its_own(translator_with, tmp_path):
    (tmp_path / "subscribers.csv").write_text("account,node\nA-77,Mu\N{COMBINING DIAERESIS}hle\n")
    translator = translator_with([Node("Mühle")], calls={"subscribers": tmp_path / "subscribers.csv"})
    assert translator.subscribers.find("A-77") == ("a-77", "Mühle")
