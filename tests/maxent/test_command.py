import csv

import pytest

from truckroll_models import maxent


def rows(path):
    return list(csv.reader(path.read_text().splitlines()))


def weights(path):
    return [float(cell) for cell in rows(path)[1] if cell]


def test_the_defaults_learn_all_124_languages(truckroll, languages, tmp_path):
    run = truckroll("maxent", languages, "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    assert "100%" in run.stderr
    assert run.stdout.endswith("Learned 124 of 124.\n")
    assert rows(tmp_path / "successes.csv") == [["Language", "Successful?"], *([f"ts{n}", "1"] for n in range(1, 125))]
    for n in range(1, 125):
        assert min(weights(tmp_path / f"ts{n}_BriefOutput.csv")) >= 0
        assert {row[2] for row in rows(tmp_path / f"ts{n}_BriefOutput.csv")[2:]} == {"1"}
    heard = [float(row[3]) for row in rows(tmp_path / "ts118_Output.csv") if row[2:3] == ["1.0"]]
    assert len(heard) == 62
    assert min(heard) > 0.9
    for file in tmp_path.glob("*_Output.csv"):
        file.unlink()  # 200 MB, which pytest would keep


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (
            "--method cg --random-weights --seed 4 --restarts 0",
            {"method": "cg", "initial": "random", "seed": 4, "restarts": 0},
        ),
        (
            "--init-weight -2 --negative-weights --l2 0.5 --l2-centre -1",
            {"initial": -2, "negative": True, "prior": maxent.Prior(0.5, -1)},
        ),
        ("--method gd --rate 0.3 --epochs 7", {"method": "gd", "rate": 0.3, "epochs": 7}),
    ],
)
def test_flags_reach_the_fit(truckroll, stress, tmp_path, flags, options):
    (tmp_path / "iambs.csv").write_text(stress)
    assert truckroll("maxent", tmp_path / "iambs.csv", "--out", tmp_path / "a/b", *flags.split()).returncode == 0
    expected = maxent.fit(maxent.read_csv(tmp_path / "iambs.csv"), **options).weights
    assert weights(tmp_path / "a/b/iambs_Output.csv") == pytest.approx(expected)


def test_a_bad_file_costs_the_others_nothing(truckroll, stress, tmp_path):
    (tmp_path / "iambs.csv").write_text(stress)
    (tmp_path / "bad.csv").write_text(stress.replace(",0,1,0,0", ",0,?,0,0"))
    (tmp_path / "hopeless.CSV").write_text("UR,SR,p,HR,A\nu,x,1,,1\n,y,0,,0\n")
    (tmp_path / "old_Output.csv").write_text("an earlier result")
    run = truckroll("maxent", tmp_path, "--out", tmp_path, "--method", "gd")
    assert run.returncode == 1
    assert "bad.csv: line 4: '?' is not a number" in run.stderr
    assert "1 of 3 files" in run.stderr
    assert rows(tmp_path / "successes.csv")[1:] == [["hopeless", "0"], ["iambs", "1"]]
    epoch = maxent.fit(maxent.read_csv(tmp_path / "iambs.csv"), method="gd").epoch
    assert epoch > 0
    assert (tmp_path / "EpochsToConvergence.txt").read_text() == f"hopeless\t-1\niambs\t{epoch}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "no such file"),
        (".", "no .csv file"),
        (". --rate 2", "for --method gd"),
        (". --l2-centre 2", "needs a strength"),
        (". --init-weight -1", "--negative-weights"),
    ],
)
def test_bad_usage(truckroll, tmp_path, arguments, message):
    run = truckroll("maxent", *arguments.split(), "--out", "out", cwd=tmp_path)
    assert run.returncode == 2
    assert message in run.stderr
    assert not (tmp_path / "out").exists()
