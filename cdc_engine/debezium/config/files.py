"""Reads a connector's configuration: a dict, Kafka Connect's JSON, or a properties file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from cdc_engine.errors import ConfigurationError

Config = Mapping[str, Any] | str | os.PathLike[str]

_LARGEST_FILE: Final = 1 << 20
_ENTRY: Final = re.compile(r"((?:\\.|[^\\=:\s])*)\s*[=:]?\s*(.*)", re.DOTALL)
_ESCAPES: Final = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_REFERENCE: Final = re.compile(r"\$\{(?:(env|file):)?([^}]*)\}")
# Debezium Server's prefixes, and what each stands for in Kafka Connect.
_SERVER_PREFIXES: Final = {
    r"debezium\.source\.": "",
    r"debezium\.(?=transforms|predicates)": "",
    r"debezium\.format\.(key|value)\.": r"\1.converter.",
    r"debezium\.format\.(key|value)$": r"\1.converter",
    r"debezium\.format\.(?=schemas)": "converter.",
}


def load(config: Config) -> dict[str, str]:
    if isinstance(config, str | os.PathLike):
        config = _read(Path(config))
    if not isinstance(config, Mapping):
        raise ConfigurationError('A configuration is a file, or an object with "connector.class".')
    if isinstance(inner := config.get("config"), Mapping):
        config = {"name": config.get("name"), **inner}
    entries = ((_connect_name(str(key).strip()), value) for key, value in config.items())
    return {key: _as_text(key, value) for key, value in entries if value is not None}


def shown(key: str) -> str:
    """The key of a hashed column ends with its salt, which is a secret."""
    return re.sub(r"(?<=\.salt\.).*", "***", key)


def resolved(key: str, value: str) -> str:
    """Fills in `${env:NAME}`, `${NAME}` and `${file:path:key}`."""

    def fill(match: re.Match[str]) -> str:
        provider, name = match.groups()
        if provider == "file":
            path, _, name = name.rpartition(":")
            found = _properties(_text(Path(path)), path).get(name)
        elif not re.fullmatch(r"\w+", name):
            raise ConfigurationError(f"{shown(key)} has a ${{...}} that is neither env: nor file:.")
        else:
            found = os.environ.get(name)
        if found is None:
            if not provider and "password" in key:  # Kafka Connect takes this for plain text.
                return match[0]
            raise ConfigurationError(f"{shown(key)} refers to {match[0]}, which is not set.")
        return found

    return _REFERENCE.sub(fill, value)


def _connect_name(key: str) -> str:
    for prefix, replacement in _SERVER_PREFIXES.items():
        key = re.sub(f"^{prefix}", replacement, key)
    return key


def _as_text(key: str, value: Any) -> str:
    if isinstance(value, Mapping):
        raise ConfigurationError(f"{key} holds an object. Write flat keys, as in database.port.")
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _text(path: Path) -> str:
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path} is not in UTF-8. Save it in that encoding.") from None
    except (OSError, ValueError) as error:
        # Text that was passed in place of a path can hold a password.
        shown = "the configuration" if re.search(r"[={]|:/", str(path)) else path
        reason = getattr(error, "strerror", "no valid path")
        raise ConfigurationError(f"Cannot read {shown}: {reason}. Pass a file or a dict.") from None
    if "\0" in text:
        raise ConfigurationError(f"{path} is not in UTF-8. Save it in that encoding.")
    if len(text) > _LARGEST_FILE:
        raise ConfigurationError(f"{path} is over 1 MB, too large for a connector's configuration.")
    return text


def _read(path: Path) -> Any:
    text = _text(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        raise ConfigurationError(f"{path} is YAML. Save the connector's config as JSON instead.")
    if path.suffix.lower() != ".json" and not text.lstrip().startswith(("{", "[")):
        return _properties(text, path)
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: _once_each(pairs, path))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigurationError(f"{path} is no valid JSON at {place}: {error.msg}.") from None
    except RecursionError:
        raise ConfigurationError(f"{path} is nested too deeply for a configuration.") from None


def _once_each(pairs: Iterable[tuple[str, Any]], path: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ConfigurationError(f"{path} gives {shown(key)} two different values. Keep one.")
        found[key] = value
    return found


def _properties(text: str, path: object) -> dict[str, str]:
    """As `java.util.Properties` reads them."""
    pairs = []
    for number, line in _logical_lines(text):
        entry = _ENTRY.fullmatch(line)
        key, value = map(_unescaped, entry.groups()) if entry else ("", "")
        if not re.fullmatch(r"[\w.%\-]+(\.salt\..+)?", key) or key == line.strip():
            raise ConfigurationError(f"Line {number} of {path} is no key=value.")
        pairs.append((key, value))
    return _once_each(pairs, path)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    begun = ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line.lstrip()
        if not begun and line[:1] in ("", "#", "!"):
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            begun += line[:-1]
        else:
            yield number, begun + line
            begun = ""


def _unescaped(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        return chr(int(match[1], 16)) if match[1] else _ESCAPES.get(match[2], match[2])

    units = re.sub(r"\\(?:u([0-9a-fA-F]{4})|(.))", character, text)
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
