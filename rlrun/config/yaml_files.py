"""Reading YAML as people save it, and writing it so that it reads back the same."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rlrun.errors import InputError
from rlrun.formats.migrations import VERSION_KEY
from rlrun.trees import Tree

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 takes 1e5 and 089 for text.
_NUMBERS = {"float": r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$", "int": r"^[-+]?\d+$"}
_TAB, _NO_BREAK = "\t", "\xa0"
_DEEPEST, _MOST_VALUES = 50, 100_000
_TOO_DEEP = f"it is nested deeper than the limit of {_DEEPEST} levels"
_TOO_MANY = f"it holds more than the limit of {_MOST_VALUES:,} values, with its aliases copied out"


class Document(NamedTuple):
    settings: Tree
    text: str


class _Loader(yaml.SafeLoader):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._depth, self._sizes = 0, dict[int, tuple[int, int]]()

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Refuse a document so deep, or with so many aliases, that it would exhaust the memory."""
        mark, self._depth = self.peek_event().start_mark, self._depth + 1
        if self._depth > _DEEPEST:
            raise yaml.MarkedYAMLError(None, None, _TOO_DEEP, mark)
        is_alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            children = node.value if isinstance(node, yaml.SequenceNode) else []
            if isinstance(node, yaml.MappingNode):
                children = [value for _, value in node.value]
            sizes = [self._sizes[id(child)] for child in children]
            counts, depths = zip((1, 0), *sizes, strict=True)
            self._sizes[id(node)] = sum(counts), 1 + max(depths)
        values, depth = self._sizes.get(id(node), (0, _DEEPEST + 1))  # An alias inside itself.
        if values > _MOST_VALUES or depth > _DEEPEST:
            raise yaml.MarkedYAMLError(
                None, None, _TOO_DEEP if depth > _DEEPEST else _TOO_MANY, mark
            )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_whole_number(self, node: yaml.ScalarNode) -> Any:
        """Read 010 as ten and not as octal, and 1:30 as text and not as base sixty."""
        if node.value.lstrip("+-").isdigit():
            return int(node.value)
        return node.value if ":" in node.value else self.construct_yaml_int(node)


class _HandwrittenLoader(_Loader):
    """Takes tabs, and the no-break spaces of web pages, for blanks between tokens.

    The scanner decides by `peek` and copies values from the text itself, so none is altered.
    """

    _blanks, _in_defaults = "", False

    def scan_to_next_token(self) -> None:
        self._blanks = _TAB + _NO_BREAK
        super().scan_to_next_token()
        if self.column == 0 and self.peek() != "-":
            self._in_defaults = self.prefix(9) == "defaults:"
        # In any other list, `a:<no-break>b` is text.
        in_list = re.search(r"(^ *-|\[[^{]*) *$", self._line_before(self.pointer))
        is_value = not self.allow_simple_key or (in_list and not self._in_defaults)
        if self.peek() in "'\"|>":
            self._blanks = ""
        elif self.peek() != ":" and is_value:
            self._blanks = _TAB

    def peek(self, index: int = 0) -> Any:
        character, at = super().peek(index), self.pointer + index
        if character not in self._blanks:
            return character
        # A tab that indents has no certain depth, and is left for YAML to refuse.
        indents = not self._line_before(at).strip() and re.match(r"\t+[^\s#\0]", self.buffer[at:])
        return character if indents else " "

    def _line_before(self, at: int) -> str:
        return str(self.buffer[self.buffer.rfind("\n", 0, at) + 1 : at])


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence(f"{_TAG}seq", data, flow_style=True)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(f"{_TAG}str", data, None if data.isprintable() else '"')


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_whole_number)
_Loader.add_constructor(f"{_TAG}timestamp", lambda _, node: node.value)
_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)
for _kind, _pattern in _NUMBERS.items():
    for _user in (_Loader, _Dumper):
        _user.add_implicit_resolver(_TAG + _kind, re.compile(_pattern), list("-+.0123456789"))


def read(path: Path) -> Document:
    try:
        content = path.read_bytes()
        is_ours = content.startswith(VERSION_KEY.encode())
        loader = (_Loader if is_ours else _HandwrittenLoader)(content)
        text, tree = loader.buffer.strip("\ufeff\0"), loader.get_single_data()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not text ({error.reason}). Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        is_tab = "'\\t'" in str(error.problem)
        problem = "YAML does not allow a tab here. Use spaces" if is_tab else error.problem
        raise InputError(f"{path}, line {line}: {problem}.") from None
    if not isinstance(tree, dict | None):
        raise InputError(f"{path} should hold settings as `key: value` lines.")
    return Document(tree or {}, text)


def dump(tree: Tree) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
