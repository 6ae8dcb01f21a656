import pytest

from tests.engine.timeline import Day
from truckroll.errors import BadSetup
from truckroll.inputs.tables.nodes import read_nodes
from truckroll.settings.sources import ColumnSettings
from truckroll.topology import Node

CLEAN = "node,parent,subscribers,plant,hosts\nnorth,,0,,\nhub,north,1200,buried,10.0.0.1 10.0.0.2\nelm,hub,,aerial,\n"
NODES = [
    Node("north", None, 0),
    Node("hub", "north", 1200, "buried", hosts=("10.0.0.1", "10.0.0.2")),
    Node("elm", "hub", None, "aerial"),
]


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read(tmp_path, warnings):
    def read(text, **columns):
        (tmp_path / "nodes.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_nodes(tmp_path / "nodes.csv", ColumnSettings(**columns), warnings.append).nodes

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n,,,,\n")),
        *(
            CLEAN.replace("1200", number)
            for number in ('"1,200"', "1.200", "1 200", "1\xa0200", "1'200", "1200.0", "1.2E+03")
        ),
        "\ufeff" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";").replace("1200", "1.200,00"),
        "Nodes\nExported 16 March, by the NOC\n\n" + CLEAN,
        CLEAN.replace("node,parent,subscribers", " Node ,PARENT,Subscribers").replace("buried", "Buried"),
        CLEAN.replace("hub,north", "hub,North").replace("north,,", "north,-,").replace("hub,,", "hub,N/A,"),
        CLEAN.replace("10.0.0.1 10.0.0.2", '"10.0.0.1, 10.0.0.2"'),
        CLEAN.replace("aerial,", "aerial"),
        CLEAN + "Total,,1200,,\n",
        CLEAN.replace("elm,", "node,parent,subscribers,plant,hosts\nelm,"),
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
    ],
)
def test_a_table_as_spreadsheets_save_it(read, warnings, text):
    assert (read(text), warnings) == (NODES, [])


@pytest.mark.parametrize("title", ["", "Nodes\n"])
def test_a_flat_list(read, title):
    assert read(f"{title}node\nelm\noak\n") == [Node("elm"), Node("oak")]


def test_an_inventory_is_read_through_the_settings_and_its_secrets_are_not(read):
    export = (
        "Name,Uplink,Role,Primary IP,Password,Site address\nolt,,OLT,10.0.0.1/24,hunter2,1 Elm St\nont,olt,ONT,,x,\n"
    )
    nodes = read(
        export, node="Name", parent="uplink", hosts="Primary IP", roles={"ont": "cpe"}, details=["Site address"]
    )
    assert nodes == [
        Node("olt", hosts=("10.0.0.1/24",), details=(("Site address", "1 Elm St"),)),
        Node("ont", "olt", role="cpe"),
    ]
    with pytest.raises(BadSetup, match="no column 'Upstream'"):
        read(export, node="Name", parent="Upstream")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column `node`"),
        ("site,parent\na,\n", "no column `node`"),
        ("node,parent\n", "no node below the header"),
        ("node,parent\na,\n\nb,c\n", "line 4: the node 'b' has an unknown parent, 'c'"),
        ("node,parent\na,b\nb,a\n", "line [23]: the parents form a cycle"),
        ("node\na\nb\na\n", "line 4: the node 'a' is listed 2 times, first on line 2"),
        ("node,subscribers\na,-5\n", "line 2: `subscribers` is '-5'"),
        ("node,subscribers\na,1.5\n", "line 2: `subscribers` is '1.5'"),
        ("node,subscribers\na,99999999999\n", "the limit is"),
        ("node,subscribers,plant\na,1,x\nb,1,200,\n", "line 3: it has 4 cells"),
        ("node,subscribers,plant\nb,1,200,\na,1,x\n", "line 2: it has 4 cells"),
        ("node,role\na,regoin\n", "line 2: the role 'regoin'"),
        ("node,Node\na,b\n", "line 1: there are two columns"),
        ('node,plant\na,"x\nb,y\n', "line 2: a quotation mark"),
        ("node\nZürich\n".encode("cp1252"), "line 2: it is not UTF-8"),
        ("node\na\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_line_and_cause(read, text, message):
    with pytest.raises(BadSetup, match=message):
        read(text)


def test_a_missing_table(tmp_path):
    with pytest.raises(BadSetup, match="No such file"):
        read_nodes(tmp_path / "absent.csv")


def test_a_backup_closes_a_ring(read):
    assert [node.backup for node in read("node,parent,backup\na,,\nb,a,-\nc,b,A\n")] == [None, None, "a"]
    with pytest.raises(BadSetup, match="line 4: the backup of 'c'"):
        read("node,parent,backup\na,,\nb,a,a\nc,b,z\n")


@pytest.mark.parametrize(
    ("cell", "cost"),
    [
        *((cell, 1200) for cell in ("1200", "1,200", "1.200", "$1,200.00", "1.200,00 \u20ac", "USD 1200", "1.2E+03")),
        *((cell, 12.5) for cell in ("12.5", "12,50", "\xa312.50")),
        *(("0", 0), ("0.125", 0.125), ("1,200.50", 1200.5), ("1 200,5", 1200.5), ("n/a", None)),
    ],
)
def test_hourly_cost_as_people_write_money(read, cell, cost):
    assert read(f"node;hourly cost\na;{cell}\n")[0].hourly_cost == cost


@pytest.mark.parametrize("cell", ["-5", "high", "inf", "1,2,3", "9" * 12])
def test_a_bad_hourly_cost_is_refused(read, cell):
    with pytest.raises(BadSetup, match="line 2: `hourly_cost`"):
        read(f"node;hourly_cost\na;{cell}\n")


@pytest.mark.parametrize(
    ("title", "column"),
    [
        *(("Uplink", "parent"), ("Fed by", "parent"), ("Parnet", "parent"), ("Backup uplink", "backup")),
        *(("Customers", "subscribers"), ("No. of subscribers", "subscribers"), ("Subscibers", "subscribers")),
        *(("Primary IPv4", "hosts"), ("IP Address", "hosts"), ("NWS zone", "zones"), ("Circuit ID", "circuits")),
    ],
)
def test_a_column_that_looks_like_one_of_ours_is_named_until_the_settings_decide(read, warnings, title, column):
    assert read(f"node,{title},Password\na,,x\n") == [Node("a")]
    [warning] = warnings
    assert f"{title!r} is not read, and looks like `{column}`" in warning
    for choice in (title, ""):
        read(f"node,{title}\na,\n", **{column: choice})
    assert warnings == [warning]


def test_other_columns_get_no_warning(read, warnings):
    read("node,parent,Uplink,Address,Zip,Site,Status,Notes,Model,Rack,Cost,Description,Post,Port\na,\n")
    assert warnings == []


def test_an_inventorys_rows_with_no_name_are_left_out_with_a_warning(read, warnings):
    assert read("Name,Role\nhub,Router\n,Patch Panel\nsw1,Switch\n") == [Node("hub"), Node("sw1")]
    assert [warning.partition(", ")[2] for warning in warnings] == [
        "line 3: the row has no node name, so it is left out"
    ]


def test_a_backup_column_about_batteries_closes_no_ring(read, warnings):
    assert read("node,backup\na,yes\nb,4 h\n") == [Node("a"), Node("b")]
    assert "`backup` names no node" in warnings[0]


def test_what_a_node_shares_and_how_long_it_may_wait(read):
    nodes = read('node,parent,Shares,max_wait_minutes\nhub,,,\nelm,hub,"Duct-7, card-2",20\noak,hub,duct-7,0\n')
    assert [(node.shares, node.max_wait_minutes) for node in nodes] == [
        ((), None),
        (("duct-7", "card-2"), 20),
        (("duct-7",), 0),
    ]
    [_, elm] = read("node,parent,Duct,SLA\nhub,,,\nelm,hub,d7,45\n", shares="Duct", max_wait_minutes="SLA")
    assert (elm.shares, elm.max_wait_minutes) == (("d7",), 45)
    with pytest.raises(BadSetup, match=r"line 2.*`max_wait_minutes` is .soon"):
        read("node,parent,max_wait_minutes\nhub,,soon\n")


def test_a_wait_is_in_minutes_and_no_other_unit_passes_for_them(read):
    nodes = read('node,Max wait (minutes)\na,15 min\nb,"1,440"\nc,"7,5 Minutes"\n')
    assert [node.max_wait_minutes for node in nodes] == [15, 1440, 7.5]
    for cell in ("4 HRS", "2 h", "$15", "1:30", "-5"):
        with pytest.raises(BadSetup, match="which is not a number of minutes"):
            read(f"node,max_wait_minutes\na,{cell}\n")


def test_shares_and_waits_that_would_be_misread_bring_a_warning(read, warnings):
    read("node,shares,Max wait\na,olt-1 cable-12 17,5\nb,Cable 12,\nc,Cable 13,\n")
    title, spaced = warnings
    assert "'Max wait' is not read, and looks like `max_wait_minutes`" in title
    assert "line 3: in `shares`, 'Cable 12' is two names; if it is one, write 'Cable-12'" in spaced


def test_a_spans_job_outlasts_a_half_written_table_whose_rows_come_back_in_another_order():
    ring = [Node("core"), Node("a", "core", 200), Node("b", "core", 200, backup="a")]
    day = Day(nodes=ring, dispatch={"threshold": 0.01}).link("a", "b", 20).table(300, ring[:2]).table(303, ring[::-1])
    assert [job.id for job in day.play(340).open_at(340)] == [job.id for job in day.jobs(by=300)] != []
