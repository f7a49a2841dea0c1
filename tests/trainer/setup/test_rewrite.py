import json
import random
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from stillwatch.config.yamlfile import parse_yaml
from stillwatch_trainer.setup.changes import Change
from stillwatch_trainer.setup.draft import Draft
from stillwatch_trainer.setup.rewrite import is_equivalent, rewrite_yaml


def parse_text(text):
    return parse_yaml(text.encode(), Path("site.yaml"))


SPECIAL_STRINGS = st.sampled_from(
    ["a", "b", "no", "null", "22:00", "a b", "a: b", "#", "[x]", "é", "- ", "<<", "'", "?a"]
)
SCALARS = SPECIAL_STRINGS | st.text(st.characters(exclude_categories=["Cc", "Cs"]), max_size=4)
TREES = st.recursive(
    SCALARS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(SPECIAL_STRINGS, children, max_size=3),
    max_leaves=6,
)
DOCUMENTS = st.dictionaries(SPECIAL_STRINGS, TREES, min_size=1, max_size=3)


@settings(max_examples=100, phases=[Phase.generate])
@given(DOCUMENTS, DOCUMENTS, st.sampled_from([True, False, None]), st.sampled_from([2, 4]), st.booleans())
def test_rewrite_reaches_any_target_from_any_style(original, target, flow_style, indent, uses_crlf):
    text = "# Mine.\n" + yaml.safe_dump(original, default_flow_style=flow_style, indent=indent, width=20)
    new_text = rewrite_yaml(text.replace("\n", "\r\n") if uses_crlf else text, target, parse_text)
    assert is_equivalent(parse_text(new_text), target)
    assert new_text.startswith("# Mine.")
    assert new_text.count("\r\n") == (new_text.count("\n") if uses_crlf else 0)


@pytest.mark.parametrize(
    ("original", "target", "expected_text"),
    [
        ("", {"a": {"b": 1}}, "a:\n  b: 1\n"),
        ("# Only this", {"a": 1}, "# Only this\na: 1\n"),
        ("a:  # none yet\nb: 1", {"a": {"c": True}, "b": 1}, "a:  # none yet\n  c: true\nb: 1\n"),
        ("a:\n  # why\n  b: 1\nc: 2\n", {"c": 2}, "  # why\nc: 2\n"),
        ("a: {b: 1,  # one\n  c: 2}\n", {"a": {"b": 1}}, "a:  # one\n  b: 1\n"),
        ("a:\n- b: 1\n  c: 2\n", {"a": [{"c": 2}]}, "a:\n- c: 2\n"),
        ("a: &x {b: 1}\nc: *x\n", {"a": {"b": 2}, "c": {"b": 1}}, "a: &x {b: 2}\nc:\n  <<: *x\n  b: 1\n"),
        ("a: &x {b: 1}\nc: *x\n", {"c": {"b": 1}}, "c: &x {b: 1}\n"),
        ("x-a: &x {b: 1}\nc:\n  <<: *x\n", {"c": {"b": 2}}, "x-a: &x {b: 1}\nc:\n  <<: *x\n  b: 2\n"),
        ("x-a: &x {b: 1, d: 2}\nc:\n  <<: *x\n", {"c": {"d": 2}}, "x-a: &x {d: 2}\nc:\n  <<: *x\n"),
        ("a:\n  b: 1  # why\n  c: 2\n", {"a": {"c": 2}}, "a:\n  # why\n  c: 2\n"),
    ],
)
def test_comments_anchors_and_merges_are_preserved(original, target, expected_text):
    assert rewrite_yaml(original, target, parse_text) == expected_text


SHARED_SITE = """\
cameras:
  yard: &yard  # the template
    source: a.mp4  # north
    rotate: 90
  drive:
    # Like the yard.
    <<: *yard  # same make
    source: b.mp4
"""


def test_new_key_of_anchored_camera_leaves_other_cameras_untouched():
    target = parse_text(SHARED_SITE)
    target["cameras"]["yard"]["animation"] = False
    text = rewrite_yaml(SHARED_SITE, target, parse_text)
    assert text == (
        "cameras:\n  yard:  # the template\n    <<: &yard\n      source: a.mp4  # north\n      rotate: 90\n"
        "    animation: false\n" + SHARED_SITE[SHARED_SITE.index("  drive") :]
    )
    target["cameras"]["yard"]["source"] = "c.mp4"
    assert rewrite_yaml(text, target, parse_text) == text.replace("a.mp4", "c.mp4")


def test_deleting_anchored_camera_retains_inherited_settings_and_comments():
    target = parse_text(SHARED_SITE)
    del target["cameras"]["yard"]
    text = rewrite_yaml(SHARED_SITE, target, parse_text)
    assert parse_text(text) == {"cameras": {"drive": {"source": "b.mp4", "rotate": "90"}}}
    assert find_comments(text) == find_comments(SHARED_SITE)


ANNOTATED_SITE = """\
---
# header
x-base: &base  # anchor
  transport: tcp  # shared
  kinds: &kinds
    loitering: {after_s: 10,  # inside flow
      alert: true}
Device:   'no'  # scalar

cameras:  # key
  # above
  yard: &yard
    <<: *base  # merge
    source: "rtsp://a/b#c"
    note: >
      folded # text
      lines
    model:  # empty
    Zones: &zones
      gate:
        points:
        - &corner [0.10, 0.5]  # item
        # between
        - [0.4, 0.5]
        - *corner  # alias item
    schedule:
      -   days: [sat, sun]  # compact
          hours: 18:00-08:00
  drive:
    <<: [*yard, *base]  # merge list
    kinds: *kinds  # alias
    lines: {}
  shed: {<<: *yard, zones: *zones, model: }  # flow merge
# footer
"""
SAVED_FORMS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "wide": lambda text: re.sub(r"(?m)^ +", lambda match: "  " + match[0], text),
    "no final newline": str.rstrip,
    "json": lambda text: json.dumps(parse_text(text), indent=2),
}


def find_comments(text):
    return re.findall(r"# (?!text)[\w ]+", text)


def iter_containers(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_containers(child)


def apply_random_edit(site, random_source):
    container = random_source.choice(list(iter_containers(site)))
    value = random_source.choice([False, 1.5, "a: b", "22:00", "two\nlines", [[0, 1], [1, 0]], {"alert": {"a": "no"}}])
    new_key = f"key {random_source.randrange(10**6)}"
    keys = list(container) if isinstance(container, dict) else range(len(container))
    operation = random_source.choice(["add", "set", "remove", "rename"]) if keys and container is not site else "add"
    if operation == "add" and isinstance(container, list):
        container.insert(random_source.randint(0, len(container)), value)
    elif operation == "add":
        container[new_key] = value
    elif operation == "set":
        container[random_source.choice(keys)] = value
    else:
        removed_value = container.pop(random_source.choice(keys))
        if operation == "rename" and isinstance(container, dict):
            container[new_key] = removed_value


@pytest.mark.parametrize("form", SAVED_FORMS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_random_edits_reach_target_and_retain_every_comment(form, seed):
    random_source = random.Random(f"{form} {seed}")
    text = original_text = SAVED_FORMS[form](ANNOTATED_SITE)
    for _ in range(6):
        target = parse_text(text)
        apply_random_edit(target, random_source)
        text = rewrite_yaml(text, target, parse_text)
        assert is_equivalent(parse_text(text), target)
        assert find_comments(text) == find_comments(original_text)
        assert text.startswith("\ufeff") == (form == "windows")
        assert text.count("\r\n") == (text.count("\n") if form == "windows" else 0)


@pytest.mark.parametrize("form", ["plain", "windows", "wide"])
def test_unedited_lines_are_identical(form):
    text = SAVED_FORMS[form](ANNOTATED_SITE)
    assert rewrite_yaml(text, parse_text(text) | {"Device": "shop"}, parse_text) == text.replace("'no'", "shop")


def test_deleting_only_zone_retains_alert_setting_and_comments(tmp_path):
    alert_line = "        alert: true  # agreed with the owner\n"
    (tmp_path / "site.yaml").write_text(
        "cameras:\n  yard:\n    source: a.mp4\n    zones:\n"
        "      gate: {points: [[0, 0], [1, 0], [1, 1]]}  # by the road\n"
        f"    # Reviewed in May.\n    kinds:\n      loitering:\n        zones: [gate]  # not the lawn\n{alert_line}"
    )
    draft = Draft(tmp_path / "site.yaml")
    comments = find_comments(draft.current.text)
    draft.apply_changes([Change(path=["cameras", "yard", "zones", "gate"])])
    assert find_comments(draft.current.text) == comments
    assert alert_line in draft.current.text
