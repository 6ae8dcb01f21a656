import numpy as np
import pytest

from truckroll_models.bayes import BayesError, isp_network, parse_bif, read_bif

RAIN = """\
network rain { }
variable Wet { type discrete [ 2 ] { no, yes }; }
variable Rain { type discrete [ 3 ] { none, <5, 5+ }; }
probability ( Wet | Rain ) {
  (none) 0.9, 0.1;
  (<5) 0.3, 0.7;
  (5+) 0.3, 0.7;
}
probability ( Rain ) { table 0.7, 0.2, 0.1; }
"""
OLD_STYLE = """\
// Quoted names, and no commas
network "rain" { property "url = http://example.org/{x}; more" ; }
variable "Wet" { /* two
  states */ type discrete[2] { "no" "yes" }; property position = (1, 2) ; }
variable "Rain" { property a; property b; type discrete[3] { "none" "<5" "5+" }; }
probability ( "Wet" "Rain" ) { table 0.9 0.3 0.3 0.1 0.7 7e-1 ; }
probability ( "Rain" ) { table .7 .2 .1; }
"""
WITH_DEFAULT = RAIN.replace("(<5)", "default").replace("(5+) 0.3, 0.7;", "")


@pytest.mark.parametrize("text", [RAIN, OLD_STYLE, WITH_DEFAULT, "\ufeff\n" + RAIN.replace("\n", "\r\n")])
def test_dialects_give_the_same_net(text, tmp_path):
    (tmp_path / "rain.bif").write_bytes(text.encode())
    net = read_bif(tmp_path / "rain.bif")
    assert net.states("Rain") == ("none", "<5", "5+")
    np.testing.assert_allclose(net.joint(["Rain", "Wet"]), [[0.63, 0.07], [0.06, 0.14], [0.03, 0.07]])


def test_reads_what_pyagrum_writes(tmp_path):
    gum = pytest.importorskip("pyagrum")
    theirs = gum.fastBN("a[3]->c{x|y}<-b[4]")
    gum.saveBN(theirs, str(tmp_path / "net.bif"))
    expected = gum.getPosterior(theirs, target="a", evs={"c": "y", "b": 2}).tolist()
    assert read_bif(tmp_path / "net.bif").joint("a", {"c": "y", "b": "2"}) == pytest.approx(expected, abs=1e-5)


def test_the_files_order_is_kept_where_parents_come_first():
    assert isp_network().variables[:4] == ("Sched", "Maint", "Weather", "Alert")
    assert parse_bif(RAIN).variables == ("Rain", "Wet")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(<5) 0.3", "(<5) 0.2", r"line 4: P\(Wet \| Rain=<5\) sums to 0.9"),
        ("(<5) 0.3, 0.7;", "", r"line 4: .* lacks the row \(<5\)"),
        ("(<5)", "(none)", "line 6: .* given twice"),
        ("(<5)", "(heavy)", "line 6: 'heavy' is not a state of Rain"),
        ("(<5)", "(<5, no)", "line 6: the row names 2 states for 1 parents"),
        ("(<5) 0.3, 0.7", "(<5) 0,3, 0,7", "line 6: expected 2 probabilities, not 4"),
        ("0.9, 0.1;", "0.9, 0.1", "line 5: expected numbers and then `;`"),
        ("| Rain", "| Snow", "line 4: 'Snow' is not a declared variable"),
        ("[ 3 ]", "[ 4 ]", "line 3: 4 states are announced, and 3 are listed"),
        ("variable Rain", "variable Wet", "line 3: Wet already has such a block, on line 2"),
        ("probability ( Rain )", "// ", "line 3: Rain has no `probability` block"),
        ("( Rain ) { table", "( Rain | Wet ) { default", "cycle: Wet -> Rain -> Wet"),
        ("0.1; }", "0.1;", "line 9: expected a whole"),
        (RAIN, "", "no variable"),
    ],
)
def test_mistakes_name_their_line(old, new, message):
    with pytest.raises(BayesError, match=message):
        parse_bif(RAIN.replace(old, new))


def test_a_huge_table_is_refused_before_it_is_made():
    names = [f"v{i}" for i in range(41)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    with pytest.raises(BayesError, match="too large for memory"):
        parse_bif(text + f"probability ( v0 | {', '.join(names[1:])} ) {{ default 0.5, 0.5; }}")
