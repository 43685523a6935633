"""Execute the example scripts and the Python blocks of the README and the manual."""

import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import matplotlib
import pandas as pd
import pytest

from riskcompare.results.measure_spec import MEASURES

ROOT = Path(__file__).parents[1]
CODE_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if CODE_BLOCK_PATTERN.search(p.read_text("utf-8"))
]


def run_example(script, *arguments):
    command = [sys.executable, ROOT / "examples" / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_quickstart_prints_expected_estimates():
    stdout = run_example("quickstart.py")
    lines = stdout.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 88
    assert re.search(r"Continuous NRI +1.167 +1\.\d+ \(", stdout) and re.search(r"IDI +0.298 +0\.\d+ \(", stdout)
    assert all(phrase in stdout for phrase in ("Cut-off", "Category NRI", "Pencina", "16.908 on 1 df"))
    assert re.search(r"riskcompare +0.833 +0.567 +1.167 +0.298\nThe tutorial +0.825 ", stdout)


def test_marker_study_detects_marker_and_writes_outputs(tmp_path):
    stdout = run_example("marker_study.py", f"--output={tmp_path}")
    # CRP is a true predictor in the simulation, so it must improve the model in both cohorts.
    assert "SIMULATED" in stdout and stdout.count("The new model is better") == 2
    lower_limit = re.search(r"np\.log2\(crp\) +\S+ +(\S+)", stdout)[1]
    assert float(lower_limit) > 1
    assert "Harrell's C" in (tmp_path / "table.csv").read_text("utf-8")
    assert "Cox regression" in (tmp_path / "methods.txt").read_text("utf-8")
    assert (tmp_path / "figure.png").exists()


def test_validation_study_writes_outputs(tmp_path):
    stdout = run_example("validation_study.py", "--search=1", "--splits=2", "--horizons=10", f"--output={tmp_path}")
    auc = pd.read_csv(tmp_path / "performance.csv").query("measure == 'auc'")
    assert "SIMULATED" in stdout and len(auc) == 3 * 4 * 2 and (tmp_path / "study.png").exists()
    assert (auc.query("cohort == 'other hospitals'").estimate > 0.7).all()
    assert "XGBoost" in (tmp_path / "methods.txt").read_text("utf-8")


def test_biobank_study_detects_the_proteins():
    stdout = run_example("biobank_study.py", "--rows=8000", "--proteins=50")
    assert all(phrase in stdout for phrase in ("SIMULATED", "protein_0 ", "(age under 50)", "Events prevented"))
    assert float(re.search(r"Harrell's C within strata .*\((\S+) to", stdout)[1]) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning:lifelines")
@patch.dict(MEASURES)  # contributing.md registers a measure.
def test_manual_code_blocks_print_documented_output(page, tmp_path, monkeypatch, capsys):
    """Each line of a text block that follows a Python block must occur in that block's stdout."""
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code, expected_output in CODE_BLOCK_PATTERN.findall(page.read_text("utf-8")):
        exec(compile(code, str(page), "exec"), namespace)
        stdout = capsys.readouterr().out.splitlines()
        assert [line for line in expected_output.splitlines() if line not in [*stdout, "..."]] == []
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
