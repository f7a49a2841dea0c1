"""YAML parser that keeps scalars as strings. Errors never quote a line, since it may contain a password."""

import re
from pathlib import Path

import yaml

from stillwatch.errors import StillwatchError

MAX_BYTES = 250_000
"""Maximum file size. Parsing is slow, and a video passed by mistake should fail immediately."""
MAX_VALUES = 100_000
"""Maximum number of values after alias expansion, which is otherwise unbounded."""
MAX_DEPTH = 12
"""Maximum nesting depth. A recursive alias would nest infinitely."""
VARIABLE_PATTERN = re.compile(r"\$\{[A-Za-z_]\w*(:?[-?][^}]*)?}|\{FRIGATE_\w+}")
"""Environment variable syntax of other tools. It is not expanded here, so it would be sent as a literal password."""
EXTENSION_PREFIX = "x-"
"""Prefix of ignored top-level keys, which can define anchors, as in Docker Compose."""
NULL_SCALARS = ("", "~", "null")
"""Unquoted scalars that mean no value."""


def read_yaml(path: Path) -> object:
    """Parse the file at `path`. Scalars stay strings, which preserves a camera named `no` or a numeric password."""
    with path.open("rb") as file:
        return parse_yaml(file.read(MAX_BYTES + 1), path)


def parse_yaml(content: bytes, path: Path) -> object:
    """Parse `content`, the current or pending contents of the file at `path`. Error messages cite `path`."""
    if len(content) > MAX_BYTES:
        raise StillwatchError(f"{path} is over {MAX_BYTES // 1000} kB, too large for a site file. Check the path.")
    try:
        return _NodeConverter(path).convert_node(yaml.compose(content, yaml.BaseLoader), 0)
    except yaml.MarkedYAMLError as error:
        line_number, cause = _describe_syntax_error(error)
        raise StillwatchError(f"{path}, line {line_number} is not YAML: {cause}.") from None
    except yaml.YAMLError:
        raise StillwatchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, OverflowError):
        raise StillwatchError(f"{path} has an invalid backslash escape. Use single quotes.") from None
    except RecursionError:
        raise _create_limit_error(path) from None


def _describe_syntax_error(error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """Return the line number of `error`, and a message with its cause and remedy."""
    mark = error.problem_mark
    line_number = mark.line + 1 if mark else 1
    text = (mark.buffer or "") if mark else ""
    # Text pasted from a web page has no-break spaces. YAML parses one as a letter, and fails only on a later line.
    if match := re.search(r"^[\w -]*:?\N{NO-BREAK SPACE}", text, re.MULTILINE):
        return text.count("\n", 0, match.start()) + 1, "it has a no-break space. Type its spaces again"
    if "'\\t'" in str(error.problem):
        return line_number, "it has a tab. Use spaces"
    if "'`'" in str(error.problem):
        return line_number, "it has a backtick. Remove any ``` lines, or quote the value"
    return line_number, "check its indentation and quotes"


def _create_limit_error(path: Path) -> StillwatchError:
    return StillwatchError(f"{path} nests over {MAX_DEPTH} deep, or expands to over {MAX_VALUES} values. Simplify it.")


class _NodeConverter:
    """Converter from YAML nodes to lists, dicts and strings, limited by `MAX_DEPTH` and `MAX_VALUES`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._value_count = 0

    def convert_node(self, node: yaml.Node | None, depth: int) -> object:
        self._value_count += 1
        if depth > MAX_DEPTH or self._value_count > MAX_VALUES:
            raise _create_limit_error(self._path)
        if node and (node.tag.startswith("!") or (isinstance(node.value, str) and VARIABLE_PATTERN.search(node.value))):
            raise self._create_error(
                node,
                "tags such as !secret and variables such as ${NAME} are not expanded. Put a password in a file of "
                "its own, and name that in password_file; quote any other value that begins with !",
            )
        if isinstance(node, yaml.ScalarNode) and re.search(r"[\0\ud800-\udfff]", node.value):
            raise self._create_error(node, "a backslash escape here is invalid. Use single quotes")
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, depth)
        if isinstance(node, yaml.ScalarNode) and (node.style or node.value not in NULL_SCALARS):
            return node.value
        return None

    def _convert_mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, object]:
        """Return `node` as a dict.

        Explicit keys override keys merged with `<<`, and earlier merges override later ones.
        """
        explicit_values: dict[str, object] = {}
        merged_values: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in explicit_values:
                raise self._create_error(key, "this key is repeated or is not a name. Give each key once")
            content = self.convert_node(value, depth + 1)
            if key.value == "<<" and not key.style:
                for source in content if isinstance(content, list) else [content]:
                    if not isinstance(source, dict):
                        raise self._create_error(key, "<< merges only keys with values. Give it an alias of those")
                    merged_values = source | merged_values
            elif depth or not key.value.startswith(EXTENSION_PREFIX):
                explicit_values[key.value] = content
        return merged_values | explicit_values

    def _create_error(self, node: yaml.Node, problem: str) -> StillwatchError:
        return StillwatchError(f"{self._path}, line {node.start_mark.line + 1}: {problem}.")
