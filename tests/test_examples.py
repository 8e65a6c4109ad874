import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

EXAMPLES = Path(__file__).parent.parent / "examples"


def errors_printed_by(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return [float(error) for error in re.findall(r"test error ([\d.]+)", capsys.readouterr().out)]


def test_quickstart(capsys):
    errors = errors_printed_by("quickstart.py", capsys)
    assert len(errors) == 4
    assert max(errors) < 0.08


def test_your_table(capsys, monkeypatch, tmp_path):
    load_wine(as_frame=True).frame.to_parquet(tmp_path / "wine.parquet")
    monkeypatch.setattr(sys, "argv", ["your_table.py", str(tmp_path / "wine.parquet")])
    errors = errors_printed_by("your_table.py", capsys)
    assert len(errors) == 2
    assert max(errors) < 0.15


def errors_drawn_by(name, capsys, monkeypatch, folder, *arguments):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", [f"{name}.py", *arguments])
    errors = errors_printed_by(f"{name}.py", capsys)
    assert plt.imread(f"{name}.png").std() > 0.05
    return errors


def test_moons(capsys, monkeypatch, tmp_path):
    errors = errors_drawn_by("moons", capsys, monkeypatch, tmp_path)
    assert len(errors) == len(plt.gcf().axes) == 8
    assert errors[-1] < 0.06 < 0.15 < errors[0]


def test_stump_to_boosting(capsys, monkeypatch, tmp_path):
    stump, *boosted = errors_drawn_by("stump_to_boosting", capsys, monkeypatch, tmp_path)
    assert len(boosted) == 2
    assert max(boosted) < 0.08 < 0.3 < stump


@pytest.mark.parametrize("marked", [False, True])
def test_five_curves(capsys, monkeypatch, tmp_path, marked):
    table = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "benign"})
    if marked:
        table["is_test"] = table.index % 3 == 0
    table.to_parquet(tmp_path / "a.parquet")
    errors = errors_drawn_by("five_curves", capsys, monkeypatch, tmp_path, "a.parquet", "benign")
    assert [len(line.get_ydata()) for line in plt.gca().lines] == [500] * 5
    assert errors[-1] < min(errors[0], 0.05)


def test_faces(capsys, monkeypatch, tmp_path):
    errors_drawn_by("faces", capsys, monkeypatch, tmp_path)
    boxes = [patch.get_bbox() for patch in plt.gcf().axes[-1].patches]
    assert any(box.contains(224, 115) and 60 < box.width < 140 for box in boxes)
    assert len(boxes) < 8
