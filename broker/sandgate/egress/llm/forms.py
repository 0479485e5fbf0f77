"""The fields of a multipart form, such as a transcription's.

Parsing libraries are lenient, each in its own way. This takes only a form that all of them read alike.
"""

import re
from itertools import pairwise
from typing import Any

from sandgate.egress.http.refusal import Refusal
from sandgate.egress.steps import SLICE_BYTES, Bytes, Steps, slices

MAX_PARTS = 1000
KEPT_BYTES = 2048  # of a field; more than any model's name or URL's host

_TYPE = re.compile(rb"""multipart/form-data; *boundary=("?)([\w'+./=-]{1,70})\1""", re.IGNORECASE)
_OTHER_LINES = rb"(?:content-(?:type:(?!.*multipart)[ -~]*+|length: *+\d++)\r\n)*+"
_PART_HEAD = re.compile(
    rb'\r\n%bcontent-disposition: *form-data; *name=("?)(?P<name>[\w.\[\]-]+)\1'
    rb'(?P<file>(?:; *filename\*?=(?:"(?:(?!name\*?=)[^"\\\r\n])*"|[\w.%%\'-]+))*)\r\n%b\r\n'
    % (_OTHER_LINES, _OTHER_LINES),
    re.IGNORECASE,
)


def parse_form(content_type: bytes, body: Bytes) -> Steps[dict[str, Any]]:
    """Each field's text, or a list if it is repeated or named like `a[]`. A file's value is an empty list."""
    declared = _TYPE.fullmatch(content_type.strip())
    if declared is None:
        raise _unclear("its Content-Type must have a boundary and nothing else")
    delimiter, view = b"--" + declared[2], memoryview(body)
    starts = yield from _positions(delimiter, body)
    if not starts or starts[0] or bytes(view[starts[-1] + len(delimiter) :][:5]) not in (b"--", b"--\r\n"):
        raise _unclear("it must start and end with its boundary")
    fields: dict[str, Any] = {}
    for start, end in pairwise(starts):
        part = view[start + len(delimiter) : end]
        head = _PART_HEAD.match(bytes(part[:KEPT_BYTES]))
        if head is None or bytes(part[head.end() :][-2:]) != b"\r\n":
            raise _unclear("a part may have only a plain name, a file name, a type and a length")
        name, bracket, _ = head["name"].decode().lstrip("[]").replace("]", "[").partition("[")
        text = str(part[head.end() : -2][:KEPT_BYTES], "utf-8", "replace")
        if name in fields or bracket or head["file"]:
            earlier = fields.get(name, [])
            fields[name] = (earlier if isinstance(earlier, list) else [earlier]) + [text] * (not head["file"])
        else:
            fields[name] = text
        yield
    return fields


def _positions(delimiter: bytes, body: Bytes) -> Steps[list[int]]:
    found, offset, overlap = list[int](), 0, len(delimiter) - 1
    for piece in slices(body, overlap):
        at = -1
        while (at := piece.find(delimiter, at + 1)) >= 0:
            found.append(offset + at)
            if len(found) > MAX_PARTS + 1:
                raise Refusal(413, f"the form has more than {MAX_PARTS:,} parts")
        offset += SLICE_BYTES
        yield
    return found


def _unclear(advice: str) -> Refusal:
    return Refusal(400, "the form cannot be checked", advice)
