import re
import runpy
import sys
from pathlib import Path

from sklearn.datasets import load_wine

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
