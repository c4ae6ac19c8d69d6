"""Text in every character set, decoded as the server itself would convert it.

Python's codecs differ from the server's for most legacy character sets, so their tables are asked
of the server. Unicode encodings need no table.
"""

from __future__ import annotations

import re
from codecs import charmap_decode
from collections.abc import Callable
from typing import Final

from pymysqlreplication.constants.CHARSET import charset_by_id  # type: ignore[import-untyped]

from cdc_engine.sources.mysql import values

TextDecoder = Callable[[bytes], str | bytes]
Query = Callable[[str], list[list[str]]]

UTF8: Final = ("utf8mb4", "utf8mb3")
_CODECS: Final = {
    **dict.fromkeys(("ucs2", "utf16"), "utf-16-be"),
    "utf16le": "utf-16-le",
    "utf32": "utf-32-be",
    "gb18030": "gb18030",
}
_WIDEST: Final = {
    **dict.fromkeys(("big5", "cp932", "euckr", "gb2312", "gbk", "sjis", "ucs2"), 2),
    **dict.fromkeys(("eucjpms", "ujis", "utf8mb3"), 3),
    **dict.fromkeys(("gb18030", "utf16", "utf16le", "utf32", "utf8mb4"), 4),
}
# MariaDB numbers its UCA 14 collations in blocks of 256, from 2048 on.
_UCA_BLOCKS: Final = {8: "utf8mb3", 9: "utf8mb4", 10: "ucs2", 11: "utf16", 12: "utf32"}
_GENERAL_14: Final = {579: "utf8mb3", 611: "utf8mb4"}
_SHIFT_JIS: Final = r"[\x81-\x9f\xe0-\xfc].|."
_EUC_JP: Final = r"\x8f..|[\x8e\xa1-\xfe].|."
_CHARACTERS: Final = {"sjis": _SHIFT_JIS, "cp932": _SHIFT_JIS, "ujis": _EUC_JP, "eucjpms": _EUC_JP}
_DOUBLE_BYTE: Final = r"[\x81-\xfe].|."


def widest(charset: str) -> int:
    """How many bytes a character can take."""
    return _WIDEST.get(charset, 1)


def named_by(name: str) -> str:
    """The character set in the name of one, or of a collation. Empty if it has none."""
    charset = name.lower().partition("_")[0]
    return {"utf8": "utf8mb3", "uca1400": ""}.get(charset, charset)


def of_collation(number: int, mariadb: bool) -> str:
    # From 11.4 on, MariaDB also has MySQL's collations, under their numbers.
    known = (mariadb and charset_by_id(number, "mariadb")) or charset_by_id(number, "mysql")
    return str(known.name) if known else _GENERAL_14.get(number) or _UCA_BLOCKS.get(number >> 8, "")


class Charsets:
    def __init__(self, query: Query) -> None:
        self._query = query
        self._decoders: dict[str, TextDecoder] = dict.fromkeys((*UTF8, "binary"), values.utf8)

    def decoder(self, charset: str) -> TextDecoder:
        """Bytes that are no text in that character set stay bytes."""
        if charset not in self._decoders:
            self._decoders[charset] = self._build(charset)
        return self._decoders[charset]

    def text(self, raw: bytes, charset: str) -> str:
        text = self.decoder(charset)(raw)
        return text if isinstance(text, str) else raw.decode(errors="replace")

    def _build(self, charset: str) -> TextDecoder:
        if charset in _CODECS:
            return _strict(lambda raw: raw.decode(_CODECS[charset]))
        table = self._table(charset)
        if widest(charset) == 1:
            by_byte = "".join(table.get(bytes([byte]), "\ufffe") for byte in range(256))
            return _strict(lambda raw: charmap_decode(raw, "strict", by_byte)[0])
        split = re.compile(_CHARACTERS.get(charset, _DOUBLE_BYTE).encode(), re.DOTALL).findall
        return _strict(lambda raw: "".join([table[character] for character in split(raw)]))

    def _table(self, charset: str) -> dict[bytes, str]:
        digits = " UNION ALL ".join(f"SELECT {digit} d" for digit in range(16))
        codes = ["SELECT n FROM byte"]
        if widest(charset) > 1:
            pairs = "a.n * 256 + b.n FROM byte a, byte b WHERE a.n > 128 AND b.n > 63"
            codes += [f"SELECT {pairs}", f"SELECT {0x8F0000} + {pairs}"][: widest(charset) - 1]
        rows = self._query(
            f"WITH digit AS ({digits}), byte AS (SELECT a.d * 16 + b.d n FROM digit a, digit b)"
            f" SELECT HEX(CHAR(n)), HEX(CONVERT(CONVERT(CHAR(n) USING `{charset}`) USING utf8mb4))"
            f" FROM ({' UNION ALL '.join(codes)}) codes"
        )
        pairs_found = ((bytes.fromhex(code), bytes.fromhex(text).decode()) for code, text in rows)
        return {
            code: text
            for code, text in pairs_found
            if len(text) == 1 and (text not in "?\ufffd" or code == b"?")
        }


def _strict(decode: Callable[[bytes], str]) -> TextDecoder:
    def decoder(raw: bytes) -> str | bytes:
        try:
            return decode(raw)
        except (UnicodeDecodeError, KeyError):
            return raw

    return decoder
