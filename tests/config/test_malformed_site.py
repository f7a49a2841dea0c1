"""Fuzz tests: each file parser either accepts a mutated file or raises a one-line error."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillwatch.config.site import load_site
from stillwatch.errors import StillwatchError
from stillwatch_trainer.evaluation.boxes import read_boxes
from stillwatch_trainer.evaluation.labels import read_labels

SITE_YAML = """x-usual: &usual {sensitivity: 1.5}
device: porch
mqtt: {url: "mqtts://me:pw@broker.lan:8883", ca_file: ca.pem}
cameras:
  yard:
    <<: *usual
    source: rtsp://camera.lan/sub
    model: models/yard
    clips: true
    size: [640, 480]
    ignore: [[[0, 0], [0.4, 0], [0.4, 0.1]]]
    zones: {gate: {points: [[0.1, 0.5], [0.4, 0.5], [0.4, 0.9]], allowed: left}}
    lines: {door: {points: [[0.6, 0.4], [0.6, 0.9]], allowed: in}}
    kinds: {loitering: {after_s: 60, zones: [gate]}}
"""
PARSERS_AND_SAMPLES = {
    "site": (load_site, SITE_YAML),
    "labels": (read_labels, "kind,start_s,end_s,verdict,clip\nanomaly,1.5,0:01:30,yes,a.mp4\nloitering,3,4,no,\n"),
    "boxes": (read_boxes, "1,1,10.5,20,30,40,1,-1\n2,1,11,20,30,40,0,-1\n3,2,5,5,8,16\n"),
}
REPLACEMENT_TOKENS = (
    *"\0\t\r\n\"',;:[]{}#&*!|%-~/",
    "",
    "nan",
    "inf",
    "-1",
    "0",
    "1e999",
    "9" * 400,
    "9" * 5000,
    "null",
    "[]",
    "{}",
    "[[]]",
    "{a: b}",
    "*usual",
    "<<",
    "${A}",
    "!secret a",
    "\ufeff",
    "é",
    "²",
    '"\\ud800"',
    '"\\0"',
    '"\\U7fffffff"',
)
EDITS = st.lists(st.tuples(st.integers(0, 999), st.sampled_from(REPLACEMENT_TOKENS)), min_size=1, max_size=2)


@pytest.mark.parametrize("file_type", PARSERS_AND_SAMPLES)
@pytest.mark.parametrize("example_count", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_malformed_file_is_parsed_or_raises_a_one_line_error(tmp_path, file_type, example_count):
    parse_file, text = PARSERS_AND_SAMPLES[file_type]
    path = tmp_path / "file"
    path.write_text(text)
    assert len(str(parse_file(path))) > 20

    @settings(max_examples=example_count)
    @given(EDITS, st.sampled_from(["utf-8"] * 6 + ["utf-16", "cp1252"]))
    def check_mutated_file(edits, encoding):
        tokens = re.findall(r"[\w.]+|\W", text)
        for index, replacement in edits:
            tokens[index % len(tokens)] = replacement
        path.write_bytes("".join(tokens).encode(encoding, "replace"))
        try:
            parse_file(path)
        except StillwatchError as error:
            assert str(path) in str(error) and "\n" not in str(error)

    check_mutated_file()
