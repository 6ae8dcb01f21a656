"""CSV that a spreadsheet can open without running any of it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


def as_csv(titles: Sequence[str], rows: Iterable[Sequence[object]], zone: tzinfo) -> bytes:
    """All text is quoted, so a semicolon in it begins no cell. The byte order mark tells Excel that it is UTF-8."""

    def cell(value: object) -> object:
        if isinstance(value, datetime):
            return value.astimezone(zone).isoformat(" ", "seconds")
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    text = io.StringIO()
    csv.writer(text).writerow(titles)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([cell(value) for value in row] for row in rows)
    return text.getvalue().encode("utf-8-sig")
