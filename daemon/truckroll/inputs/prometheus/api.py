"""Asks a server for samples, and returns them as arrays. Times are Unix milliseconds."""

import re
from typing import Literal, NamedTuple

import aiohttp
import msgspec
import numpy as np
from numpy.typing import NDArray

from truckroll.events import YEAR_2200
from truckroll.inputs.common import http
from truckroll.inputs.common.parsed import Unreadable
from truckroll.settings.prometheus import PrometheusSettings
from truckroll.settings.tls import trusting

_NOT_FINITE = re.compile(rb"NaN|[+-]?Inf")
_LIMIT_EXCEEDED = re.compile(r"too many samples|exceed|more than -search")
_UNAUTHORIZED = "it refuses the request; check token, tenant, or the user in the url"
_HINTS = {401: _UNAUTHORIZED, 403: _UNAUTHORIZED, 404: "there is no Prometheus API at its url; check the path"}


class Page(NamedTuple):
    """The time range of one request, from `start` up to `end`. It holds whole steps, or less than one."""

    start: int
    end: int
    step: int

    @property
    def steps(self) -> int:
        return -((self.start - self.end) // self.step)

    @property
    def width(self) -> int:
        """The length of each of its steps."""
        return min(self.step, self.end - self.start)


class Samples(NamedTuple):
    """Parallel arrays with an entry for each sample, sorted by series and then by time."""

    labels: list[bytes]  # of each series, as JSON
    series: NDArray[np.intp]
    time: NDArray[np.int64]
    value: NDArray[np.float64]  # NaN where it was not a finite number
    warning: str | None = None  # the server's warning, if its answer is partial


class _Series(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    values: msgspec.Raw = msgspec.Raw(b"[]")
    value: msgspec.Raw = msgspec.Raw(b"[]")  # at one instant


class _Data(msgspec.Struct, rename="camel"):
    result_type: Literal["matrix", "vector"] = "matrix"
    result: list[_Series] | None = None


class _Answer(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics


_answer = msgspec.json.Decoder(_Answer).decode
_numbers = msgspec.json.Decoder(list[float | None]).decode
_labels = msgspec.json.Decoder(dict[str, object]).decode


def labels_of(series: bytes) -> dict[str, str]:
    """A series' labels, without the metric's name."""
    return {label: str(value)[:256] for label, value in _labels(series).items() if label != "__name__"}


class Api:
    """Its methods raise Unreadable."""

    def __init__(self, server: PrometheusSettings, session: aiohttp.ClientSession) -> None:
        self._server, self._session, self._tls = server, session, trusting(server.ca_file)
        self._headers = {"Authorization": f"Bearer {server.token.get_secret_value()}"} if server.token else {}
        if server.tenant:
            self._headers |= {"X-Scope-OrgID": server.tenant, "THANOS-TENANT": server.tenant}
        self._checked: tuple[Page, bool] | None = None

    async def raw_samples(self, selector: str, start: int, end: int) -> Samples:
        """The raw samples from `start` to `end`, and a little before, as Prometheus 3 leaves out a range's start."""
        return await self._request("query", query=f"{selector}[{(end - start) // 1000 + 2}s]", time=f"{end / 1000:.3f}")

    async def evaluate(self, promql: str, page: Page, earlier: int = 0) -> Samples:
        """The query's results at the end of each step of the page, and of so many `earlier` steps."""
        query = promql.replace("$step", f"{page.step // 1000}s")
        moments = range(page.start - earlier * page.step + page.width - 1, page.end, page.step)
        if await self._keeps_times(page):
            return await self._range_query(query, moments)
        return _merged([await self._request("query", query=query, time=f"{each / 1000:.3f}") for each in moments])

    async def _keeps_times(self, page: Page) -> bool:
        """Whether the server evaluates a range query at exactly the times that it is asked for.

        The frontends of Thanos and Mimir can round those down to a multiple of the step. With steps of under a minute,
        VictoriaMetrics overwrites the results of the last 30 seconds with the one before.
        """
        if self._checked is None or self._checked[0] != page:
            times = await self._range_query("time()", range(page.end - 1, page.end, page.step))
            self._checked = page, np.rint(times.value * 1000).tolist() == [page.end - 1]
        return self._checked[1]

    async def _range_query(self, query: str, moments: range) -> Samples:
        start, end = (f"{moment / 1000:.3f}" for moment in (moments[0], moments[-1]))
        return await self._request("query_range", query=query, start=start, end=end, step=str(moments.step // 1000))

    async def _request(self, endpoint: str, **parameters: str) -> Samples:
        address = self._server.address
        parameters["nocache"] = "1"  # otherwise VictoriaMetrics aligns the times with its cache
        url = (address / "api/v1" / endpoint).with_query({**address.query, **parameters})
        return read(*await http.get(self._session, url, self._headers, self._server.timeout_seconds, self._tls))


def read(status: int, body: bytes) -> Samples:
    """Raises Unreadable with what the server says is wrong."""
    try:
        answer = _answer(body)
        if status == 200 and answer.status == "success" and answer.data:
            # Remarks on the PromQL itself come as warnings too, and mean no missing data.
            warning = [warning for warning in answer.warnings or () if not warning.startswith("PromQL ")]
            warning += ["a storage node did not answer"] * answer.is_partial
            return _as_arrays(answer.data, warning[0] if warning else None)
        error = answer.error
    except (ValueError, RecursionError):
        error = ""
    if status in _HINTS or not error:
        hint = _HINTS.get(status, "its answer is not that of a Prometheus API" if status == 200 else "it failed")
        raise Unreadable(f"{hint} (status {status})")
    raise (http.TooLarge if _LIMIT_EXCEEDED.search(error) else Unreadable)(" ".join(error.split())[-300:])


def _as_arrays(data: _Data, warning: str | None) -> Samples:
    """Reads `[[time,"value"],...]` of all series as one flat list, which makes no object for each pair."""
    result, is_instant = data.result or [], data.result_type == "vector"
    texts = [b"[%b]" % bytes(series.value) if is_instant else bytes(series.values) for series in result]
    counts = [text.count(b"[", 1) for text in texts]
    flat = b",".join([text for text in texts if b"," in text]).translate(None, b'[]"')
    if b"N" in flat or b"I" in flat:
        flat = _NOT_FINITE.sub(b"null", flat)
    numbers = _numbers(b"[%b]" % flat)
    time, value = np.fromiter(numbers, np.float64, len(numbers)).reshape(sum(counts), 2).T.copy()
    labels, series = [bytes(each.metric) for each in result], np.repeat(np.arange(len(result)), counts)
    in_order = ((np.diff(time) >= 0) | (np.diff(series) > 0)).all() and (abs(time) < YEAR_2200).all()
    if not (in_order and all(each.startswith(b"{") and each.decode() for each in labels)):
        raise ValueError
    return Samples(labels, series, np.rint(time * 1000).astype(np.int64), value, warning)


def _merged(answers: list[Samples]) -> Samples:
    """Joins the answers to successive instant queries."""
    rows: dict[bytes, int] = {}
    numbers = [np.array([rows.setdefault(each, len(rows)) for each in answer.labels], np.intp) for answer in answers]
    series = np.concatenate([own[answer.series] for own, answer in zip(numbers, answers, strict=True)])
    order = series.argsort(kind="stable")
    time, value = np.concatenate([each.time for each in answers]), np.concatenate([each.value for each in answers])
    warning = next((each.warning for each in answers if each.warning), None)
    return Samples(list(rows), series[order], time[order], value[order], warning)
