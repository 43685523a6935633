"""Notes stored by release 0.2.0 get the current names of their kinds."""

from riskcompare.messages import TEMPLATES, Note
from riskcompare.stored import MIGRATIONS, restore


def test_restore_renames_note_kind_and_nested_topic():
    fields = {"text": "Stored text.", "kind": "too_optimistic", "topic": "too_optimistic|identical|gain_beyond_chance"}
    note = restore("NoteText", 2, fields)
    expected = Note("in_sample_interval", reason=Note("identical"), gain=Note("gain_significant", n=2))
    assert (note, note.kind, note.topic) == ("Stored text.", expected.kind, expected.topic)


def test_renamed_note_kinds_match_templates():
    renames = MIGRATIONS[2].renamed_note_kinds
    assert set(renames.values()) <= TEMPLATES.keys()
    assert renames.keys().isdisjoint(TEMPLATES)
