"""Reading YAML as people save it, and writing it so that it reads back the same."""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml

from rlrun.config.fields import Tree
from rlrun.core.errors import InputError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# YAML 1.1 takes 1e5 and 089 for text.
_NUMBERS = {
    "tag:yaml.org,2002:float": re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"),
    "tag:yaml.org,2002:int": re.compile(r"^[-+]?\d+$"),
}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} is set twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_whole_number(self, node: yaml.ScalarNode) -> Any:
        """010 is ten, not octal; 1:30 is text, not base sixty."""
        if ":" in node.value:
            return node.value
        return (
            int(node.value) if node.value.lstrip("+-").isdigit() else self.construct_yaml_int(node)
        )


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Dumper.add_representer(list, _Dumper.represent_list)
for _tag, _pattern in _NUMBERS.items():
    for _user in (_Loader, _Dumper):
        _user.add_implicit_resolver(_tag, _pattern, list("-+.0123456789"))


def read_text(path: Path) -> str:
    """A file's text in UTF-8, or in whatever encoding its byte-order mark names."""
    try:
        content = path.read_bytes()
        encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
        text = content.decode(encoding or "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is in an encoding that rlrun cannot tell. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)


def read(path: Path) -> Tree:
    # Text copied from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)(^|:)[ \xa0]+", lambda gap: gap[0].replace("\xa0", " "), read_text(path))
    # A tab after a colon or at a line's end is harmless. One that indents has no certain depth.
    text = re.sub(r"(?m)(?<=:)[ \t]*\t|[ \t]+$|[ \t]*\t(?=#)", " ", text)
    try:
        tree = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        if "'\\t'" in str(problem):
            problem = "YAML does not allow a tab here. Use spaces"
        raise InputError(f"{path}{f', line {mark.line + 1}' if mark else ''}: {problem}.") from None
    if not isinstance(tree, dict | None):
        raise InputError(f"{path} should hold settings as `key: value` lines.")
    return tree or {}


def dump(tree: Tree) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
