"""Reads a CSV table as spreadsheets and inventories save it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from truckroll.errors import BadSetup

MAX_TABLE_BYTES = 512 << 20
_HEADER_WITHIN = 50  # lines
_SEPARATORS = ",;\t|"
_BLANKS = frozenset({"", "-", "--", "\N{EM DASH}", "\N{EN DASH}", "n/a", "#n/a", "na", "nan", "none", "null", "\\n"})
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d?", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|\(?\d+ (rows?|records?)\b.*", re.IGNORECASE)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise BadSetup(f"{path}: it is larger than {MAX_TABLE_BYTES >> 20} MiB, which is the limit")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise BadSetup(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadSetup(f'{path}, line {line}: it is not UTF-8 text; save the table as "CSV UTF-8"') from None


class Sheet:
    """The rows below a header, which is the line near the top that has the most of the wanted columns.

    `columns` gives the titles that each wanted column may have, best first. No other column is ever looked at.
    `implied` gives the titles for a row of a format that has no header, and none for any other row.
    """

    def __init__(
        self, path: Path, columns: Mapping[str, Sequence[str]], implied: Callable[[list[str]], list[str]] = lambda _: []
    ) -> None:
        self.path = path
        self._text = io.StringIO(_read_text(path))
        titles = {column: [plain(title) for title in spellings] for column, spellings in columns.items()}
        top = list(islice(self._text, _HEADER_WITHIN))
        self.header_line, self._separator, self.titles = _find_header(top, titles, implied)
        self._header = list(map(plain, self.titles))
        self._body = sum(map(len, top[: self.header_line]))
        self.position = _positions(self._header, titles)
        for column, position in self.position.items():
            if self._header.count(self._header[position]) > 1:
                raise self.error(self.header_line, f"there are two columns for `{column}`")

    def error(self, line: int, cause: str) -> BadSetup:
        return BadSetup(f"{self.path}, line {line}: {cause}")

    def find(self, titles: Iterable[str]) -> list[int]:
        """The positions of those of the titles that the header has."""
        return [self._header.index(title) for title in map(plain, titles) if title and title in self._header]

    def refuse_rounded(self, line: int, *names: str) -> None:
        """Raises BadSetup if a spreadsheet has rounded an id or a phone number, since many would then be equal."""
        if any(map(_ROUNDED.fullmatch, names)):
            raise self.error(line, "a spreadsheet has rounded the number, as in 5.55E+09; save the column as text")

    def rows(self, *columns: str) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and its cells in these columns. A missing cell is empty."""
        return self.rows_at(*(self.position.get(column, -1) for column in columns))

    def rows_at(self, *positions: int) -> Iterator[tuple[int, list[str]]]:
        self._text.seek(self._body)
        reader = csv.reader(self._text, delimiter=self._separator, skipinitialspace=True, strict=True)
        width = len(self._header)
        header_start, following = self._header[0], self.header_line + 1
        try:
            for cells in reader:
                line, following = following, self.header_line + reader.line_num + 1
                if not "".join(cells).strip() or cells[0].startswith(("# ", "```")):
                    continue
                if len(cells) > width and ("".join(cells[width:]).strip() or self._splits_a_number(cells)):
                    cause = f"it has {len(cells)} cells, and the header has {width}"
                    raise self.error(line, f"{cause}; put quotes around a cell that holds {self._separator!r}")
                if cells[0][:1].lower() == header_start[:1] and list(map(plain, cells)) == self._header:
                    continue  # two exports joined
                cells += [""] * max(width + 1 - len(cells), 1)  # the position -1 is always an empty cell
                yield line, [cells[position].strip() for position in positions]
        except csv.Error as error:
            raise self.error(following, f"a quotation mark is misplaced or never closed ({error})") from None

    def _splits_a_number(self, cells: list[str]) -> bool:
        """Whether an unquoted number such as 1,200 caused the extra cell. Otherwise an empty extra cell is harmless."""
        pairs = (self._separator.join(cells[position : position + 2]) for position in self.position.values())
        return any(map(_THOUSANDS.fullmatch, pairs))


def is_blank(cell: str) -> bool:
    """Whether the cell is empty, or says that it is."""
    return cell.lower() in _BLANKS


def is_total(cell: str) -> bool:
    """Whether the cell labels a report's closing row."""
    return bool(_TOTAL.fullmatch(cell))


def plain(title: str) -> str:
    """One spelling for a title, whatever its letter case, spaces and marks."""
    return re.sub(r"[\W_]+", "", title.casefold()) or title.strip()


def _find_header(
    top: list[str], titles: Mapping[str, list[str]], implied: Callable[[list[str]], list[str]]
) -> tuple[int, str, list[str]]:
    """The header's line number, separator and cells. An implied header counts as the line before the first row."""

    def wanted_in(cells: list[str]) -> int:
        return len(_positions(list(map(plain, cells)), titles))

    candidates = [(number, mark, _cells(line, mark)) for number, line in enumerate(top, 1) for mark in _SEPARATORS]
    best = max(candidates, key=lambda found: (wanted_in(found[2]), -found[0], len(found[2])), default=(1, ",", []))
    if wanted_in(best[2]) >= 2:  # with fewer, it may be no header at all
        return best
    return next(((number - 1, mark, names) for number, mark, cells in candidates if (names := implied(cells))), best)


def _cells(line: str, separator: str) -> list[str]:
    cells = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(cells, [])] or [""]


def _positions(header: list[str], titles: Mapping[str, list[str]]) -> dict[str, int]:
    return {
        column: header.index(title)
        for column, spellings in titles.items()
        if (title := next((title for title in spellings if title and title in header), None))
    }
