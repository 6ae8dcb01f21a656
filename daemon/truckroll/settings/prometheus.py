"""The settings of Prometheus servers, and of the queries that are put to them."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, StringConstraints, field_validator, model_validator
from yarl import URL

from truckroll.settings.policy import Section
from truckroll.settings.tls import trusting, web_address

# For each type of event, the sets of figures that make one.
_FORMS = {
    "ping": [["up"], ["loss"], ["sent", "received"]],
    "presence": [["online"], ["online", "unpowered"]],
    "level": [["dbm"]],
    "link": [["up"]],
    "power": [["mains"], ["mains", "battery_minutes"]],
}
_KEYS_OF_ONE_TYPE = {"count": "ping", "target": "ping", "prober": "ping", "to": "link"}

PromQL = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]
Labels = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda labels: [labels] if isinstance(labels, str) else labels),
    Field(min_length=1),
]


class Query(Section):
    """PromQL for each figure of an event, and the labels that say where it was measured."""

    type: Literal["ping", "presence", "level", "link", "power"]
    node: Labels = ("instance",)  # the first that names a node
    port: str | None = None  # a port of that device, which may be a node of its own
    to: Labels | None = None
    target: str | None = None
    prober: Labels = ("job", "instance", "source", "prober")
    # These tell apart the devices behind one exporter: mktxp, Telegraf, gNMIc, or a Pushgateway or federated server.
    device: Labels = ("target", "routerboard_name", "agent_host", "source", "exported_instance")
    count: int | None = Field(None, ge=1, le=10_000)  # the probes behind a `loss`

    up: PromQL | None = None
    loss: PromQL | None = None
    sent: PromQL | None = None
    received: PromQL | None = None
    online: PromQL | None = None
    unpowered: PromQL | None = None
    dbm: PromQL | None = None
    mains: PromQL | None = None
    battery_minutes: PromQL | None = None
    unless: PromQL | None = None  # where this has a result, nothing was measured
    ignore: PromQL | None = None  # a result with the same labels as one of its series is left out

    @property
    def figures(self) -> dict[str, str]:
        """The PromQL of each figure that is set. The first is always needed."""
        names = (name for forms in _FORMS.values() for form in forms for name in form)
        return {name: promql for name in names if (promql := getattr(self, name))}

    @model_validator(mode="after")
    def _makes_an_event(self) -> Self:
        if list(self.figures) not in _FORMS[self.type]:
            needed = ", or for ".join(map(" and ".join, _FORMS[self.type]))
            given = " and ".join(self.figures) or "none"
            raise ValueError(f"a {self.type} query needs PromQL for {needed}; this has {given}")
        for key, kind in _KEYS_OF_ONE_TYPE.items():
            if key in self.model_fields_set and kind != self.type:
                raise ValueError(f"{key} is only for {kind} queries")
        for key in ("port", "device"):
            if self.type == "ping" and key in self.model_fields_set and getattr(self, key):
                raise ValueError(f"{key} is not for ping queries")
        if not all(re.fullmatch(r"[a-zA-Z_]\w*", label, re.ASCII) for label in self.device):
            raise ValueError("device takes the names of labels, such as 'router'")
        if self.type == "link" and self.to is None:
            raise ValueError("a link query needs `to`, the label that names the far end")
        return self


USUAL_PINGS = (
    Query(  # blackbox_exporter
        type="ping",
        node=("target", "instance"),
        up='probe_success{instance!~".+://.*",target!~".+://.*"}',  # a web page can fail while the line works
        # So can a service at a bare address. Each of these series comes from one kind of probe, even when it fails.
        ignore='{__name__=~"probe_http_status_code|probe_dns_answer_rrs|probe_grpc_status_code"}',
        # Without permission to ping, or no address for the name, it reports a failure without having sent anything.
        unless='min_over_time(probe_icmp_duration_seconds{phase="setup"}[$step]) == 0',
    ),
    Query(  # smokeping_prober
        type="ping",
        node=("host", "ip"),
        target="ip",
        sent="smokeping_requests_total",
        received="smokeping_response_duration_seconds_count",
    ),
    Query(  # smokeping_prober, where a native histogram has taken the place of the series above
        type="ping",
        node=("host", "ip"),
        target="ip",
        # On a server that has none this has no result, so it is never asked for a function that it may lack.
        sent="smokeping_requests_total unless smokeping_response_duration_seconds_count",
        received="histogram_count(smokeping_response_duration_seconds)",
    ),
    Query(  # ping_exporter, whose older "percent" is a ratio too
        type="ping",
        node=("target", "ip"),
        target="ip",
        loss='{__name__=~"ping_loss_ratio|ping_loss_percent"}',
        count=10,
    ),
)


class PrometheusSettings(Section):
    """A server with Prometheus's HTTP API."""

    name: str = Field("prometheus", pattern=r"^[\w.-]{1,64}$")
    url: SecretStr
    token: SecretStr | None = None
    tenant: str | None = Field(None, pattern=r"^[!-~]+$")
    ca_file: Path | None = None
    timeout_seconds: float = Field(60, gt=0, le=600)
    find_pings: bool | None = None  # by default, unless a query of its own gives pings
    queries: tuple[Query, ...] = Field((), max_length=100)

    @field_validator("url")
    @classmethod
    def _is_web_address(cls, url: SecretStr) -> SecretStr:
        if not web_address(url.get_secret_value()):
            raise ValueError("write it like 'http://127.0.0.1:9090'")
        return url

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.token and not re.fullmatch(r"[!-~]+", self.token.get_secret_value()):
            raise ValueError("the token has a space or a character outside ASCII")
        if self.token and self.address.user:
            raise ValueError("there is both a token and a user in the url; keep one")
        if not self.all_queries:
            raise ValueError("find_pings is off and there is no query, so nothing would be read")
        trusting(self.ca_file)
        return self

    @property
    def address(self) -> URL:
        """Where `api/v1` is found, even if the url was copied with that in it."""
        url = URL(self.url.get_secret_value().strip())
        path = re.sub(r"(/api/v1(/query(_range)?)?)?/*$", "", url.path, count=1)
        return url.with_path(path).with_query(url.query)

    @property
    def all_queries(self) -> tuple[Query, ...]:
        has_pings = any(query.type == "ping" for query in self.queries)
        finds = not has_pings if self.find_pings is None else self.find_pings
        return (*USUAL_PINGS, *self.queries) if finds else self.queries
