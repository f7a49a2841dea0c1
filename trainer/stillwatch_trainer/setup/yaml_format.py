"""Conversion between YAML text and ruamel.yaml's round-trip nodes, which retain order, quotes, anchors and merges.

Nodes are used instead of `CommentedMap`, since their scalars stay strings, as they do in `parse_yaml`.
"""

import io
import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.composer import Composer
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode
from ruamel.yaml.serializer import Serializer

PLAIN_SCALAR_PATTERN = re.compile(
    r"(?!null$)(?:[\w/]|[-.](?=[\d./]))[\w./@+~%=&:-]*(?<!:)(?: \w[\w.-]*)*", re.IGNORECASE
)
"""Strings that need no quotes for PyYAML, even in flow style."""
INLINE_DEPTH = 4
"""Nesting depth from which new values use flow style, such as one zone or one kind of a camera."""


class AliasNode(Node):
    """One use of an anchor. Its `value` is the anchored node."""


def dereference_alias(node: Node) -> Any:
    """Return the anchored node if `node` is an alias, or else `node`."""
    return node.value if isinstance(node, AliasNode) else node


class _Composer(Composer):
    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        is_alias = event.anchor in self.anchors
        node = super().compose_node(parent, index)
        if is_alias:
            return AliasNode(node.tag, node, event.start_mark, event.end_mark)
        node.comment = None  # Blank lines count as comments, and `yaml_layout` restores both.
        if event.anchor:
            node.anchor = Anchor()
            node.anchor.value = event.anchor
            node.anchor.always_dump = True
        if isinstance(node, ScalarNode):
            if node.style in ("|", ">") or "\n" in node.value:
                # `yaml_layout` requires one line for each scalar. \a marks where a folded scalar had a line break.
                node.value = node.value.replace("\a", "")
                node.style = '"'
            elif not node.value and not node.style and parent and parent.flow_style:
                node.value = "null"  # An empty value would be quoted, and so become a string.
        return node


class _Serializer(Serializer):
    """Serializer that defines each anchor at its first remaining use."""

    def anchor_node(self, node: Any) -> None:
        super().anchor_node(dereference_alias(node))

    def serialize_node(self, node: Any, parent: Any, index: Any) -> None:
        super().serialize_node(dereference_alias(node), parent, index)


def load_nodes(text: str) -> Any:
    """Return the root node of `text`, or None if it is empty."""
    yaml = YAML()
    yaml.Composer = _Composer
    return yaml.compose(text)


def dump_nodes(root: Node, indent_width: int) -> str:
    """Return `root` as YAML, with one line for each block-style entry."""
    yaml = YAML()
    yaml.Serializer = _Serializer
    yaml.width = sys.maxsize
    yaml.indent(mapping=indent_width, sequence=indent_width + 2, offset=indent_width)
    stream = io.StringIO()
    yaml.serialize(root, stream)
    return stream.getvalue()


def iter_nodes(root: Node) -> Iterator[Node]:
    """Yield the nodes under `root` in the order of `dump_nodes`, which expands an anchor only at its first use."""
    visited_nodes = set()

    def visit_node(node: Node) -> Iterator[Node]:
        yield node
        content = dereference_alias(node)
        if isinstance(content, CollectionNode) and content not in visited_nodes:
            visited_nodes.add(content)
            for entry in content.value:
                for child in entry if isinstance(content, MappingNode) else [entry]:
                    yield from visit_node(child)

    return visit_node(root)


def create_node(value: object, depth: int = INLINE_DEPTH) -> Any:
    """Return a node for `value` at nesting level `depth`, in the style of the documentation. It has no `start_mark`."""
    if isinstance(value, dict):
        node = load_nodes("{}")
        node.value = [(create_node(key), create_node(item, depth + 1)) for key, item in value.items()]
        node.flow_style = depth >= INLINE_DEPTH
    elif isinstance(value, list):
        node = load_nodes("[]")
        node.value = [create_node(item) for item in value]
        node.flow_style = depth >= INLINE_DEPTH or not any(isinstance(item, dict | list) for item in value)
    else:
        node = load_nodes(_format_scalar(value))
    node.start_mark = None
    return node


def _format_scalar(value: object) -> str:
    if isinstance(value, str) and PLAIN_SCALAR_PATTERN.fullmatch(value) and not value.startswith(("---", "...")):
        return value
    # JSON is valid YAML, except for unescaped characters that YAML rejects or treats as line breaks.
    json_text = json.dumps(value, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in json_text)
