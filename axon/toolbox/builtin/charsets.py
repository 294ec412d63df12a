"""Reads a fetched page's bytes as text, as a browser does."""

import codecs
import re

# UTF-32's marks come first, since one of them starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# On the web, each of these character sets stands for a larger one. The names are Python's.
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}


def find_charset(body: bytes, labelled: str | None, *, is_html: bool) -> str:
    """The character set by the byte order mark, else by the header's label, else by a `<meta>` tag, else UTF-8."""
    for mark, charset in _MARKS.items():
        if body.startswith(mark):
            return charset
    if labelled:
        return labelled
    # A tag that can be read as ASCII is wrong if it says UTF-16.
    meta = is_html and re.search(rb"(?i)<meta[^>]+charset=[\"']?(?!utf-?16)([\w-]+)", body[:4096])
    return meta[1].decode() if meta else "utf-8"


def decode(body: bytes, charset: str) -> str:
    """The text. Raises `LookupError` or `ValueError` for a name that is not a character set's."""
    name = codecs.lookup(charset).name
    return body.decode(_SUPERSETS.get(name, name), "replace")
