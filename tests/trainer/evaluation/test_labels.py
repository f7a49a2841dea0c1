"""Parsing of label files."""

import pytest

from stillwatch.errors import StillwatchError
from stillwatch_trainer.evaluation.labels import Span, read_labels

CANONICAL_CSV = "kind,start_s,end_s,verdict\nperson_runs,90.5,3700,yes\n"


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_CSV,
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace("\n", "\r"),
        "My labels\n\n" + CANONICAL_CSV.upper() + ",,,\n",
        "kind;start_s;end_s;verdict\nPerson runs;90,5;3700;Yes\n",
        "verdict\tkind\tnote\tstart_s\tend_s\nyes\tperson_runs\tfast\t0:01:30.5\t1:01:40\n",
        'sep=,\n"kind", "start_s", "end_s", "verdict"\n"person_runs", "90.5", "3700", "yes"',
    ],
)
def test_spreadsheet_dialects_parse_to_same_spans(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_labels(tmp_path / "a.csv") == [Span("person_runs", 90.5, 3700, "yes")]


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_message"),
    [
        ("90.5", "1:30", "line 2: '1:30' is not a time"),
        pytest.param("90.5", "9" * 5000 + ":00:00", "is not a time", id="hours overflow"),
        ("90.5", "90,5", "more cells"),
        ("3700", "5", "before its start"),
        ("yes", "sure", "not one of"),
        ("kind,", "", "no header"),
    ],
)
def test_ambiguous_or_invalid_labels_are_rejected(tmp_path, valid_text, invalid_text, expected_message):
    (tmp_path / "a.csv").write_text(CANONICAL_CSV.replace(valid_text, invalid_text))
    with pytest.raises(StillwatchError, match=expected_message):
        read_labels(tmp_path / "a.csv")
