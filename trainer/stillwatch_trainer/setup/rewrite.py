"""Edits that make a YAML text parse to a target value, and retain its comments, order, anchors and merges."""

import re
from collections import ChainMap
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, SequenceNode

from stillwatch.config.yamlfile import MAX_DEPTH, NULL_SCALARS
from stillwatch.errors import StillwatchError
from stillwatch_trainer.setup.yaml_format import (
    INLINE_DEPTH,
    AliasNode,
    create_node,
    dereference_alias,
    iter_nodes,
    load_nodes,
)
from stillwatch_trainer.setup.yaml_layout import Document

MERGE_KEY = "<<"
UNEDITABLE_MESSAGE = "This part of the site file is written in a way that cannot be edited here. Use an editor."


def rewrite_yaml(text: str, target: dict[str, Any], parse_text: Callable[[str], object]) -> str:
    """Return `text`, changed so that `parse_text` returns `target`. A key whose value moves to a new key is renamed."""
    current = parse_text(text)
    if is_equivalent(current, target):
        return text
    try:
        document = Document(text)
    except YAMLError:
        raise StillwatchError(UNEDITABLE_MESSAGE) from None
    if isinstance(document.root, MappingNode) and isinstance(current, dict):
        _Editor(document.root).update_root(target, ignored_keys=_resolve_node(document.root).keys() - current.keys())
    else:
        document.root = create_node(target, 0)
    # Retained lines can conflict with the indentation of new ones, so the result is verified by the daemon's parser.
    with suppress(StillwatchError):
        if is_equivalent(parse_text(new_text := document.render_text(should_keep_spacing=True)), target):
            return new_text
    if is_equivalent(parse_text(new_text := document.render_text(should_keep_spacing=False)), target):
        return new_text
    raise StillwatchError(UNEDITABLE_MESSAGE)


def is_equivalent(current: object, target: object) -> bool:
    """Return True if `current`, whose scalars are strings, equals `target`, which may hold numbers and booleans."""
    if isinstance(current, dict) and isinstance(target, dict):
        return current.keys() == target.keys() and all(is_equivalent(current[key], target[key]) for key in target)
    if isinstance(current, list) and isinstance(target, list):
        return len(current) == len(target) and all(map(is_equivalent, current, target))
    if isinstance(current, str) and isinstance(target, bool):
        return current.lower() == str(target).lower()
    if isinstance(current, str) and isinstance(target, int | float):
        return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", current)) and float(current) == target
    return current == target or (current is None and target in ({}, []))


def _resolve_node(node: Node) -> Any:
    """Return the value of `node` as `parse_yaml` does, with its aliases and merges expanded."""
    content = dereference_alias(node)
    if isinstance(content, MappingNode):
        entries = {_get_key(key): _resolve_node(value) for key, value in content.value if not _is_merge_key(key)}
        return dict(ChainMap(entries, *map(_resolve_node, _get_merge_sources(content))))
    if isinstance(content, SequenceNode):
        return [_resolve_node(item) for item in content.value]
    return content.value if content.style or content.value not in NULL_SCALARS else None


def _get_key(key_node: Node) -> str:
    return str(dereference_alias(key_node).value)


def _is_merge_key(key_node: Any) -> bool:
    return key_node.value == MERGE_KEY and not key_node.style


def _get_merge_sources(mapping: Node) -> list[Node]:
    """Return the mappings and aliases that `mapping` merges, in order of precedence."""
    sources: list[Node] = []
    for key_node, value_node in mapping.value:
        if _is_merge_key(key_node):
            content = dereference_alias(value_node)
            sources += content.value if isinstance(content, SequenceNode) else [value_node]
    return sources


def _find_entry(mapping: Node, key: str) -> tuple[list[Any], int] | None:
    """Return the entry list and the index at which `mapping` defines `key`, or None if only an alias supplies it."""
    for index, (key_node, _) in enumerate(mapping.value):
        if _get_key(key_node) == key and not _is_merge_key(key_node):
            return mapping.value, index
    sources = _get_merge_sources(mapping)
    return _find_entry(sources[0], key) if len(sources) == 1 and isinstance(sources[0], MappingNode) else None


def _remove_key(mapping: Node, key: str) -> None:
    """Remove `key` from `mapping` and from its merge sources, since YAML cannot exclude one key from a merge."""
    mapping.value[:] = [entry for entry in mapping.value if _get_key(entry[0]) != key or _is_merge_key(entry[0])]
    for source in _get_merge_sources(mapping):
        _remove_key(dereference_alias(source), key)


def _create_merge(source: Node, depth: int) -> Any:
    """Return a new mapping that merges `source`."""
    merge_key = load_nodes(MERGE_KEY)
    merge_key.start_mark = None
    mapping = create_node({}, depth)
    mapping.value.append((merge_key, source))
    return mapping


class _Editor:
    """Editor of the nodes under `root`. An edit of an anchored node does not change what its aliases mean."""

    def __init__(self, root: MappingNode) -> None:
        self._root = root
        self._aliased_nodes = {node.value for node in iter_nodes(root) if isinstance(node, AliasNode)}

    def update_root(self, target: dict[str, Any], ignored_keys: Collection[str]) -> None:
        """Make the root resolve to `target`, except for `ignored_keys`, which only hold anchors."""
        # An edit of an anchored node also changes its other uses. The next pass gives those their own values.
        for _ in range(MAX_DEPTH):
            current = {key: value for key, value in _resolve_node(self._root).items() if key not in ignored_keys}
            if is_equivalent(current, target):
                return
            _expand_flow_style(self._root)
            self._update_mapping(self._root, current, target, 0)

    def _update_node(self, node: Node, target: object, depth: int) -> Node:
        """Return `node` after editing it to resolve to `target`, or a replacement that does."""
        current = _resolve_node(node)
        if is_equivalent(current, target):
            return node
        _expand_flow_style(node)
        if isinstance(node, SequenceNode) and isinstance(target, list):
            self._update_sequence(node, current, target)
            return node
        if isinstance(node, MappingNode) and isinstance(target, dict):
            return self._update_mapping(node, current, target, depth)
        if isinstance(current, dict) and isinstance(target, dict) and current.keys() <= target.keys():
            return self._update_mapping(_create_merge(node, depth), current, target, depth)
        replacement: Node = create_node(target, depth)
        replacement.start_mark = node.start_mark
        return replacement

    def _update_mapping(self, node: MappingNode, current: dict[str, Any], target: dict[str, Any], depth: int) -> Node:
        new_keys = [key for key in target if key not in current]
        for key in [key for key in current if key not in target]:
            new_key = next((new_key for new_key in new_keys if is_equivalent(current[key], target[new_key])), None)
            if new_key is not None and (location := _find_entry(node, key)):
                new_keys.remove(new_key)
                entries, index = location
                entries[index] = (self._update_node(entries[index][0], new_key, depth), entries[index][1])
            _remove_key(node, key)
        for key, value in target.items():
            if location := _find_entry(node, key):
                entries, index = location
                entries[index] = (entries[index][0], self._update_node(entries[index][1], value, depth + 1))
            elif key not in current or not is_equivalent(current[key], value):
                if node in self._aliased_nodes:
                    # The anchor moves one level down, so that its aliases do not inherit `key`.
                    node = _create_merge(node, depth)
                node.value.append((create_node(key), create_node(value, depth + 1)))
        return node

    def _update_sequence(self, node: SequenceNode, current: list[object], target: list[object]) -> None:
        """Edit the items of `node`. Items are added or removed at the first difference, so later ones keep comments."""
        index = [*map(is_equivalent, current, target), False].index(False)
        added_count = len(target) - len(current)
        added_nodes = [create_node(item) for item in target[index : index + max(added_count, 0)]]
        node.value[index : index + max(-added_count, 0)] = added_nodes
        node.value[:] = [
            self._update_node(item, value, INLINE_DEPTH) for item, value in zip(node.value, target, strict=True)
        ]


def _expand_flow_style(node: Node) -> None:
    """Give `node` block style if it spans several source lines, which flow style would join into one."""
    if isinstance(node, CollectionNode) and node.start_mark and node.start_mark.line < node.end_mark.line:
        node.flow_style = False
