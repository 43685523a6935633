"""The note kinds that the manual lists exist, and results carry them."""

import pickle
import re
from pathlib import Path

import numpy as np

import riskcompare as rc
from riskcompare.messages import TEMPLATES
from riskcompare.report.notes import INVALID_INPUT_NOTE_KINDS
from tests import simulated

SECTION = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8").partition("## Note kinds")[2]
DOCUMENTED_KINDS = {
    kind for cell in re.findall(r"^\| (`.*?) \|", SECTION, re.MULTILINE) for kind in cell[1:-1].split("`, `")
}


def test_documented_kinds_exist_and_cover_invalid_input():
    assert set(INVALID_INPUT_NOTE_KINDS) <= DOCUMENTED_KINDS <= TEMPLATES.keys()


def test_documented_kinds_are_sentences():
    assert [kind for kind in DOCUMENTED_KINDS if not re.match(r"[A-Z{]", TEMPLATES[kind])] == []


def test_study_notes_keep_kind_after_prefixing_and_pickling():
    y, old, new = simulated.make_cohort(200)
    by = np.where((y == 0) & (np.arange(200) < 20), "no events", "other")
    study = rc.compare_many(y, {"old": old, "new": 1 - new}, reference="old", by=by, cutoffs=0.3)
    notes = {note.kind: note for note in pickle.loads(pickle.dumps(study)).notes}
    assert "reversed" in notes and notes["missing_class"].startswith("no events: ")
