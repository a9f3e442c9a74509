"""Makes users' text safe to show: nothing in it may steer a terminal, a CI service or an XML reader."""

import json
import re

import msgspec

_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
# C1 controls, line separators, marks that reorder text, and what XML and UTF-8 cannot hold.
_UNSHOWABLE = r"\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_CONTROL = re.compile(rf"[\x00-\x08\x0b-\x1f{_UNSHOWABLE}]")
# GitHub obeys `::name::` at the start of a line and `##[name]` anywhere; Azure and TeamCity have their like;
# Jenkins and GitLab attach the file that `[[ATTACHMENT|path]]` names. GitLab's section markers need control characters.
_COMMAND = re.compile(r"^[^\S\n]*(?=::)|##(?:vso|teamcity)?(?=\[)|\[(?=\[ATTACHMENT\|)", re.M | re.I)
_RAW_IN_JSON = re.compile(rf"[{_UNSHOWABLE}]|#(?=#)")


def plain(text: str) -> str:
    """Drop terminal escapes, spell out control characters, and break CI commands with a backslash."""
    if not text.isprintable():
        text = re.sub(r"\r\n?", "\n", _ESCAPE.sub("", text))
        text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    return _COMMAND.sub(lambda found: found[0] + "\\", text)


def one_line(text: str, limit: int = 1000) -> str:
    """For a name or a reason, which must not be able to forge the next line of a report."""
    shown = plain(text[:limit]).strip("\n").replace("\n", "\\n").replace("\t", " ")
    return shown if len(text) <= limit else f"{shown}... ({len(text) - limit:,} more characters left out)"


def excerpt(text: str, limit: int = 40) -> str:
    """At most `limit` lines: the first few, which name a fault, and the last, where a program says why it stopped."""
    lines = re.split(r"\r\n?|\n", text.rstrip().lstrip("\r\n"))
    if len(lines) > limit:
        head, tail = limit // 3, limit - limit // 3 - 1
        lines = [*lines[:head], f"... ({len(lines) - head - tail:,} lines left out)", *lines[-tail:]]
    return "\n".join(one_line(line.expandtabs(4), 400) for line in lines)


def to_json(document: object) -> bytes:
    """JSON that is safe to print in a CI log. Values are unchanged, but for lone surrogates, which readers refuse."""
    text = json.dumps(msgspec.to_builtins(document), ensure_ascii=False).encode(errors="replace").decode()
    return msgspec.json.format(_RAW_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()) + b"\n"
