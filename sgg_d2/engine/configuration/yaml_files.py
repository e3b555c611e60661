"""A YAML file as flat `{"A.B": value}` settings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError
from ...files import read_text

Settings = dict[str, Any]

# With its aliases spelt out. A config with a vocabulary of 20,000 names is well below it.
_MAX_VALUES = 200_000
_NAME_LISTS = ("OBJECT_CLASSES", "PREDICATE_CLASSES", "ALIASES", "SIDE_WORDS")


def read_settings(path: Path) -> Settings:
    return parse_settings(read_text(path), str(path))


def parse_settings(text: str, source: str) -> Settings:
    """The settings in plain YAML, which runs no code."""
    try:
        loader = yaml.SafeLoader(text)
        if not isinstance(root := loader.get_single_node(), yaml.MappingNode):
            raise InputError(f"{source} is not a config: it must map keys to values")
        _review(root, source)
        return unique_settings(loader.construct_document(root), source)
    except InputError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{source} is not plain YAML: {' '.join(str(error).split())}") from None


def flatten(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def unique_settings(content: dict[str, Any], source: str) -> Settings:
    settings: Settings = {}
    for key, value in flatten(content):
        if key in settings:
            raise InputError(f"{source}: {key} is set twice")
        settings[key] = value
    return settings


def _review(root: yaml.Node, source: str) -> None:
    """Refuse repeated keys and runaway aliases, and mark class names as text: `on` is no truth value there."""
    waiting, count = [(root, False)], 0
    while waiting:
        node, holds_names = waiting.pop()
        if isinstance(node, yaml.ScalarNode):
            if holds_names and node.value:
                node.tag = "tag:yaml.org,2002:str"
            continue
        if (count := count + len(node.value)) > _MAX_VALUES:
            raise InputError(f"{source} holds more than {_MAX_VALUES:,} values once its aliases are spelt out")
        if isinstance(node, yaml.SequenceNode):
            waiting += [(entry, holds_names) for entry in node.value]
            continue
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{source}, line {key.start_mark.line + 1}: a key must be plain text")
            if key.value in lines and key.value != "<<":
                raise InputError(
                    f"{source}, line {key.start_mark.line + 1}: {key.value} is repeated from line {lines[key.value]}, "
                    "which it would replace; join the two"
                )
            lines[key.value] = key.start_mark.line + 1
            waiting.append((value, key.value.endswith(_NAME_LISTS)))
