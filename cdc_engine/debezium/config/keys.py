"""A connector's keys. Each must be read by something or be known not to matter."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Final, TypeVar

from cdc_engine.debezium.config.files import resolved, shown
from cdc_engine.errors import ConfigurationError, raise_problems

Choice = TypeVar("Choice")

# They tune Debezium or its host, or concern its own topics, and change no change event.
_IRRELEVANT: Final = re.compile(
    r"""tasks\.max.* | max\.(batch|queue)\.size.* | (poll|status\.update)\.interval\.ms
    | (offset|errors|heartbeat|signal|notification|producer|consumer|admin|topic\.creation
       |(schema\.history\.internal|database\.history)|config|quarkus|debezium\.sink|custom\.metric
       |incremental\.snapshot|connect|retriable|openlineage|guardrail|binlog\.buffer|cursor
       |streaming|executor|internal\.log|record\.processing|exactly\.once|sink)\..*
    | database\.history | schema\.history\.internal | include\.schema\.(changes|comments)
    | bootstrap\.servers | plugin\.(path|name) | topic\.(heartbeat|transaction|cache).*
    | slot\.(max\.retries|retry\.delay\.ms|drop[._]on[._]stop) | lsn\.flush\.mode
    | flush\.lsn\.source
    | xmin\.fetch\.interval\.ms | schema\.refresh\.mode | read\.only | query\.fetch\.size
    | snapshot\.(fetch\.size|max\.threads.*|delay\.ms|lock.*|isolation\.mode|tables\.order.*)
    | min\.row\.count\.to\.stream\.results | database\.(server\.id.*|tcpKeepAlive|connectTimeout)
    | database\.(allowPublicKeyRetrieval|connectionTimeZone|serverTimezone|protocol|jdbc\.driver)
    | (event\.(processing|deserialization|converting)\.failure|inconsistent\.schema)\.handling\.mode
    | mongodb\.(.*\.ms|members\.auto\.discover)
    | capture\.scope | extended\.headers\.enabled | header\.converter
    | include\.unknown\.datatypes | (key|value)\.converter\.replace\.null\.with\.default
    | replace\.null\.with\.default | connection\.validation.* | use\.nongraceful\.disconnect""",
    re.VERBOSE,
)
# Not supported, but harmless while they have Debezium's default.
_DEFAULTS: Final = {
    "provide.transaction.metadata": "false",
    "hstore.handling.mode": "json",
    "interval.handling.mode": "numeric",
    "bigint.unsigned.handling.mode": "long",
    "money.fraction.digits": "2",
    "include.query": "false",
    "enable.time.adjuster": "true",
    "table.ignore.builtin": "true",
    "schema.name.adjustment.mode": "none",
    "field.name.adjustment.mode": "none",
    "sanitize.field.names": "false",
    "skip.messages.without.change": "false",
    "topic.delimiter": ".",
    "unavailable.value.placeholder": "__debezium_unavailable_value",
    "filters.match.mode": "regex",
    "snapshot.query.mode": "select_all",
    "capture.mode.full.update.type": "lookup",
}
_BOOLEANS: Final = {"true": True, "false": False}


class Keys:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._asked: set[str] = set()

    def get(self, *spellings: str, default: str = "") -> str:
        """The value under any of a key's spellings. An empty one counts as none."""
        self._asked.update(spellings)
        found = {}
        for key in spellings:
            value = self._values.get(key, "")
            if value.strip():
                # Only a password is taken with the white space around it.
                found[key] = resolved(key, value if "password" in key else value.strip())
        if len(set(found.values())) > 1:
            raise ConfigurationError(f"{' and '.join(found)} mean the same and differ. Keep one.")
        return next(iter(found.values()), default)

    def ignore(self, *keys: str) -> None:
        self._asked.update(keys)

    def literal(self, key: str, default: str) -> str:
        """For values in which `${...}` belongs to a transform."""
        self._asked.add(key)
        return self._values.get(key, default).strip()

    def require(self, *spellings: str) -> str:
        if value := self.get(*spellings):
            return value
        close = difflib.get_close_matches(spellings[0], self._values.keys() - self._asked, 1, 0.8)
        hint = f" Is {close[0]} a misspelling of it?" if close else ""
        raise ConfigurationError(f"The configuration has no {spellings[0]}.{hint}")

    def choice(self, key: str, choices: Mapping[str, Choice], default: str) -> Choice:
        value = self.get(key, default=default)
        if value.lower() not in choices:
            raise ConfigurationError(f"{key}={value} is not supported. Use {', '.join(choices)}.")
        return choices[value.lower()]

    def flag(self, key: str, default: bool) -> bool:
        return self.choice(key, _BOOLEANS, str(default))

    def items(self, key: str, default: str = "") -> list[str]:
        return [item.strip() for item in self.get(key, default=default).split(",") if item.strip()]

    def patterns(self, *spellings: str) -> list[re.Pattern[str]]:
        """Debezium's regular expressions match whole names, whatever their case."""
        parts = re.findall(r"(?:\\.|\[[^]]*\]|\{[^}]*\}|[^,])+", self.get(*spellings))
        return [regex(spellings[0], part.strip(), re.IGNORECASE) for part in parts if part.strip()]

    def matching(self, pattern: str) -> Iterator[re.Match[str]]:
        return filter(None, (re.fullmatch(pattern, key) for key in self._values))

    def refuse_the_rest(self) -> None:
        problems = []
        for key, value in self._values.items():
            harmless = value.strip().lower() in ("", _DEFAULTS.get(key))
            if not (key in self._asked or harmless or _IRRELEVANT.fullmatch(key)):
                close = difflib.get_close_matches(key, self._asked, 1, 0.85)
                fix = f"Did you mean {close[0]}?" if close else "Remove it to go on without it."
                problems.append(f"{shown(key)} is not supported, and may change the events. {fix}")
        raise_problems(problems)


def regex(key: str, text: str, flags: int = 0) -> re.Pattern[str]:
    """Java's spelling of named groups and of quoted text differs from Python's."""
    python = re.sub(r"\\Q(.*?)\\E", lambda match: re.escape(match[1]), text)
    try:
        return re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", python), flags)
    except re.error as error:
        raise ConfigurationError(f"{key}: {text!r} is no regular expression: {error}.") from None


def any_matches(patterns: list[re.Pattern[str]], name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in patterns)
