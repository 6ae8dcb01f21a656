import csv
import lzma
import re

import pytest
from numpy.testing import assert_allclose

from truckroll_models import maxent


@pytest.fixture
def read(tmp_path):
    def run(text, reader=None):
        (tmp_path / "in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return (reader or maxent.Reader()).read(tmp_path / "in.csv")

    return run


def contents(tableaux):
    arrays = tableaux.violations, tableaux.observed, tableaux.counts, tableaux.analyses_by_output.sizes
    return tableaux.constraints, tableaux.inputs, tableaux.outputs, tableaux.analyses, [a.tolist() for a in arrays]


def padded(text):
    return "".join(line + "," * (8 - line.count(",")) + "\n" for line in text.splitlines())


def filled_down(text):
    above, lines = [""] * 3, []
    for cells in csv.reader(padded(text).splitlines()):
        above = [cell or old for cell, old in zip(cells, above, strict=False)]
        lines += [",".join(above + cells[3:])] if cells[3] else []
    return "\n".join([lines[0], lines[1], lines[3], lines[2], *lines[4:]])


SAVED_AS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";").replace(";1\n", ";1,0\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", ", "),
    "padded": padded,
    "flat and unsorted": filled_down,
    "title and empty rows": lambda text: "Stress, a, b, c, d\n\n" + text.replace("\nt", "\n\n,,,\nt"),
    "lower case": lambda text: text.replace("UR,SR,p,HR", "ur,sr,P,hr"),
    "other titles": lambda text: text.replace("UR,SR,p,HR", "input,output,probability,parse"),
    "stars": lambda text: re.sub(r"(?<=\)).*", lambda cells: cells[0].replace("0", "").replace("1", "*!"), text),
    "percent": lambda text: text.replace("taTA,1", "taTA,100%"),
}


@pytest.mark.parametrize("change", SAVED_AS)
def test_a_file_reads_the_same_however_it_is_saved(read, stress, change):
    assert contents(read(SAVED_AS[change](stress))) == contents(read(stress))


def test_a_reader_carries_nothing_over(read, stress):
    reader = maxent.Reader()
    for text in stress, stress.replace("taTA,1", "taTA,5"), stress.replace("Left,Right", "Right,Left"), stress:
        assert contents(read(text, reader)) == contents(read(text))


def test_counts_and_outputs_without_hidden_structure(read):
    tableaux = read("UR,SR,p,HR,A\na,,40\n,x,0.25,,1\n,y,.75,,0\nb,x,3,,1\n,y,1,,0\nc,x,0.33,,1\n,y,0.66,,0\n")
    assert tableaux.counts.tolist() == [40, 4, 1]
    assert_allclose(tableaux.observed, [0.25, 0.75, 0.75, 0.25, 1 / 3, 2 / 3])
    assert tableaux.analyses == ["x", "y"] * 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(TAta),0", "(TAta),x", "line 4: 'x' is not a number"),
        ("(TAta),0", "(TAta),inf", "line 4: 'inf' is not a number"),
        ("(TAta),0", '(TAta),"1,200"', "line 4: '1,200' is ambiguous"),
        ("(TAta),0,", "(TAta),", "line 4: the row has 7 cells"),
        ("(TAta),0,", "(TA,ta),0,", "line 4: a cell has no column title"),
        ("Right\ntata\n", "Right\n", "line 2: SR TAta has no UR"),
        (",TAta,0\n", "", r"line 3: HR \(TAta\) has no SR"),
        (",,,(TAta),0,1,0,0\n", "", "input tata, output TAta: it has no analysis"),
        ("taTA,1", "taTA,0.5", "line 2: the p of UR tata add up to 0.5"),
        ("taTA,1", "taTA,-1", "its frequency is -1"),
        (",taTA,1", ",TAta,1", "line 5: SR TAta has p = 1 here, and 0 above"),
        ("ta(TAta),", "(taTA)ta,", "line 12: HR .* comes twice"),
        ("Iamb", "Left", "constraint Left comes twice"),
        ("UR,SR,p,HR,Trochee,Iamb,Left,Right\n", "", "there is no header"),
    ],
)
def test_a_fault_is_placed(read, stress, old, new, message):
    with pytest.raises(maxent.TableauError, match=rf"in\.csv: .*{message}"):
        read(stress.replace(old, new, 1))


def test_other_encodings_are_refused(read, stress):
    with pytest.raises(maxent.TableauError, match="line 2: it is not UTF-8"):
        read(stress.replace("tata", "tàta").encode("latin-1"))


@pytest.mark.parametrize("language", [1, 41])
def test_results_match_the_reference_learners(shared, languages, tmp_path, language):
    samples = shared / "data/maxent/sample_outputs"
    full = lzma.decompress((samples / f"{language}_Output.csv.xz").read_bytes()).decode()
    brief = (samples / f"{language}_BriefOutput.csv").read_text()
    weights = [float(cell) for cell in brief.splitlines()[1].split(",") if cell]
    grammar = maxent.Grammar(maxent.read_csv(languages / f"ts{language}.csv"), weights)
    for write, expected in (maxent.write_full, full), (maxent.write_brief, brief):
        write(grammar, tmp_path / "out.csv")
        ours = csv.reader((tmp_path / "out.csv").read_text().splitlines())
        for row, reference in zip(ours, csv.reader(expected.splitlines()), strict=True):
            for cell, other in zip(row, reference, strict=True):
                assert cell == other or abs(float(cell) - float(other)) <= 1e-9 * float(other) + 1e-300


def test_names_stay_text(tmp_path):
    outputs = [maxent.Output("@s", 1, {'a,"b"': [0.5], "-ed": [-1]})]
    maxent.write_full(maxent.Grammar(maxent.Tableaux(["+c"], [maxent.Input("=1+1", outputs)]), 0), tmp_path / "out.csv")
    header, _, given, output, first, second = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert [header[-1], given[0], output[1]] == ["'+c", "'=1+1", "'@s"]
    assert [first[4:], second[4:]] == [["0.5", "0.5", 'a,"b"', "0.5"], ["0.5", "0.5", "'-ed", "-1.0"]]
