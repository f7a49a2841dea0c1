"""Restoration of a YAML file's comments and spacing after a round trip.

ruamel.yaml 0.19 gives the whole file one indentation, drops the comments inside a flow collection, moves a comment
that follows an alias, and deletes the comments below a removed key. So it is given the text without comments, and each
line of its output is matched to a source line by the position of its first node.
"""

import re
from itertools import takewhile
from typing import NamedTuple

import yaml
from ruamel.yaml.nodes import Node, ScalarNode

from stillwatch_trainer.setup.yaml_format import dump_nodes, iter_nodes, load_nodes

BYTE_ORDER_MARK = "\ufeff"
COMMENT_PATTERN = re.compile(r"^(?:(?:---|\.\.\.) *(?:#.*)?|%.*)$|[ \t]*(?:#.*)?$")
"""A line's comment with the space before it. Directives and document markers are retained in the same way."""
ENTRY_PREFIX_PATTERN = re.compile(r"(?:- +)*(?:\w+: +)?")
"""The dashes and the key before a value."""


class _SourceLine(NamedTuple):
    code: str
    comment: str


class _DumpedLine(NamedTuple):
    text: str
    source_index: int | None
    """Index of the source line on which its first node began, or None if that node is new."""


class Document:
    """A YAML text and its nodes. Edit `root`, and then call `render_text`."""

    def __init__(self, text: str) -> None:
        self._prefix = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
        self._newline = match[0] if (match := re.search(r"\r\n?|\n", text)) else "\n"
        self._source_lines = _split_comments(re.sub(r"\r\n?", "\n", text.removeprefix(BYTE_ORDER_MARK)))
        code = "".join(f"{line.code}\n" for line in self._source_lines)
        self._indent_width = min(max(len(match[1]), 2), 8) if (match := re.search(r"\n( +)[\w<]", code)) else 2
        self.root = load_nodes(code)
        unedited_lines = self._dump_lines(self.root) if self.root else []
        self._unedited_texts = {
            line.source_index: line.text for line in unedited_lines if line.source_index is not None
        }
        """The dumped form of each source line that begins an entry."""

    def render_text(self, should_keep_spacing: bool) -> str:
        """Return `root` as text with every comment. If `should_keep_spacing`, unedited entries retain their lines."""
        output_lines = [line.comment for line in takewhile(lambda line: not line.code, self._source_lines)]
        next_index = len(output_lines)
        indents: dict[int, int] = {}
        for text, index in self._dump_lines(self.root):
            source_index = index if index is not None and index >= next_index else None
            indent = self._choose_indent(text, source_index, indents) if should_keep_spacing else _get_indent(text)
            if source_index is None:
                output_lines.append(" " * indent + text.lstrip(" "))
                continue
            output_lines += self._get_comments(next_index, source_index)
            entry_lines = self._render_entry(text.lstrip(" "), source_index, should_keep_spacing)
            output_lines += [" " * indent + line if line else "" for line in entry_lines]
            next_index = source_index + len(entry_lines)
        output_lines += self._get_comments(next_index, len(self._source_lines))
        return self._prefix + "".join(line + self._newline for line in output_lines)

    def _dump_lines(self, root: Node) -> list[_DumpedLine]:
        text = dump_nodes(root, self._indent_width)
        source_indices: dict[int, int | None] = {}
        for node, dumped_node in zip(iter_nodes(root), iter_nodes(load_nodes(text)), strict=True):
            # A block collection's position is that of its anchor or its first entry, and an empty value has none.
            is_empty = isinstance(dumped_node, ScalarNode) and not dumped_node.value and not dumped_node.style
            if getattr(dumped_node, "flow_style", True) and not is_empty:
                source_indices.setdefault(dumped_node.start_mark.line, node.start_mark and node.start_mark.line)
        return [_DumpedLine(line, source_indices.get(index)) for index, line in enumerate(text.split("\n")[:-1])]

    def _choose_indent(self, text: str, source_index: int | None, indents: dict[int, int]) -> int:
        """Return the indent of the dumped line `text`: that of its siblings, or else that of its source line.

        `indents` maps the dumped indent of each enclosing level to its output indent, and is updated.
        """
        dumped_indent = _get_indent(text)
        for closed_indent in [indent for indent in indents if indent > dumped_indent]:
            del indents[closed_indent]
        if source_index in self._unedited_texts:
            nesting_offset = dumped_indent - _get_indent(self._unedited_texts[source_index])
            source_indent = _get_indent(self._source_lines[source_index].code)
            return indents.setdefault(dumped_indent, source_indent + nesting_offset)
        parent_indent = max(indents, default=0)
        return indents.setdefault(dumped_indent, indents.get(parent_indent, 0) + dumped_indent - parent_indent)

    def _render_entry(self, text: str, source_index: int, should_keep_spacing: bool) -> list[str]:
        """Return the lines that replace those from `source_index` on. Like `text`, they lack the entry's indent."""
        code, comment = self._source_lines[source_index]
        margin = " " * _get_indent(code)
        if should_keep_spacing and text == self._unedited_texts.get(source_index, "").lstrip(" "):
            end = min(
                (index for index in self._unedited_texts if index > source_index), default=len(self._source_lines)
            )
            while not self._source_lines[end - 1].code:
                end -= 1
            return ["".join(line).removeprefix(margin) for line in self._source_lines[source_index:end]]
        source_prefix = ENTRY_PREFIX_PATTERN.findall(code.removeprefix(margin))[0]
        dumped_prefix = ENTRY_PREFIX_PATTERN.findall(text)[0]
        if should_keep_spacing and source_prefix.split() == dumped_prefix.split():
            text = source_prefix + text.removeprefix(dumped_prefix)
        return [f"{text} {comment}" if comment.startswith("#") else text + comment]

    def _get_comments(self, start: int, end: int) -> list[str]:
        """Return the source lines from `start` to `end` without their code. A comment gets a line of its own."""
        return [
            " " * _get_indent(code) + comment.lstrip() if code else comment
            for code, comment in self._source_lines[start:end]
            if not code or comment.strip()
        ]


def _get_indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _split_comments(text: str) -> list[_SourceLine]:
    """Return the lines of `text`, each split where PyYAML, the daemon's parser, finds a comment."""
    characters = list(text)
    for token in yaml.scan(text):
        if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark:
            span = slice(token.start_mark.index, token.end_mark.index)
            characters[span] = re.sub(r"[#%.-]", "_", text[span])
    masked_lines = "".join(characters).split("\n")
    source_lines = []
    for line, masked_line in zip(text.split("\n"), masked_lines, strict=True):
        column = next(COMMENT_PATTERN.finditer(masked_line)).start()
        source_lines.append(_SourceLine(line[:column], line[column:]))
    return source_lines[:-1] if not masked_lines[-1] else source_lines
