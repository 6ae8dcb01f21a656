"""The settings of the sources."""

import re
from collections import Counter
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from truckroll.settings.policy import Section
from truckroll.settings.prometheus import PrometheusSettings

Role = Literal["", "region", "cpe"]
DateOrder = Literal["dmy", "mdy"]
Finding = Literal["repaired", "no_fault", "power", "upstream", "ignore"]

TERMINATE_CAUSES = (  # RFC 2866 numbers them from 1
    *("User-Request", "Lost-Carrier", "Lost-Service", "Idle-Timeout", "Session-Timeout", "Admin-Reset"),
    *("Admin-Reboot", "Port-Error", "NAS-Error", "NAS-Request", "NAS-Reboot", "Port-Unneeded", "Port-Preempted"),
    *("Port-Suspended", "Service-Unavailable", "Callback", "User-Error", "Host-Request"),
)


class ColumnSettings(Section):
    """The titles that the columns have in an inventory's export. An empty title leaves a column unread."""

    node: str | None = None
    parent: str | None = None
    subscribers: str | None = None
    plant: str | None = None
    role: str | None = None
    hosts: str | None = None
    zones: str | None = None
    circuits: str | None = None
    backup: str | None = None
    hourly_cost: str | None = None
    shares: str | None = None
    max_wait_minutes: str | None = None
    roles: dict[str, Role] = Field(default_factory=dict)  # the inventory's words for `region` and `cpe`
    details: tuple[str, ...] = ()  # columns to pass on in decisions


class PingSettings(Section):
    internet: tuple[str, ...] = ()  # targets that stand for the Internet
    regions: tuple[str, ...] = ()  # the regions that those pings count for; by default, all
    count: int = Field(5, ge=1, le=100)  # sent by `probe`, and assumed where only a percentage is reported
    every_seconds: float = Field(60, ge=1, le=3600)


class WeatherSettings(Section):
    also: tuple[str, ...] = ()  # words in the title of an alert that make it count
    ignore: tuple[str, ...] = ()


class CallColumns(Section):
    """The titles that the columns have in the subscriber table and in exports of calls."""

    time: str | None = None
    phone: str | None = None
    account: str | None = None
    node: str | None = None
    id: str | None = None
    username: str | None = None
    queue: str | None = None
    direction: str | None = None
    closed: str | None = None
    result: str | None = None


class CallSettings(Section):
    subscribers: Path | None = None
    country: str | None = None
    queue_log: Path | None = None
    queues: tuple[str, ...] = ()
    date_order: DateOrder | None = None
    columns: CallColumns = CallColumns()
    results: dict[Finding, tuple[str, ...]] = Field(default_factory=dict)  # the tickets' own words for each outcome

    @field_validator("queues", mode="before")
    @classmethod
    def _as_names(cls, queues: object) -> object:
        return [str(queue) for queue in queues] if isinstance(queues, list | tuple) else queues

    @field_validator("results")
    @classmethod
    def _one_meaning_each(cls, results: dict[Finding, tuple[str, ...]]) -> dict[Finding, tuple[str, ...]]:
        meanings = Counter(word for words in results.values() for word in {each.casefold() for each in words})
        if twice := [word for word, count in meanings.items() if count > 1]:
            raise ValueError(f"{twice[0]!r} is listed under two results")
        return results

    @field_validator("country")
    @classmethod
    def _known_country(cls, country: str | None) -> str | None:
        from phonenumbers import SUPPORTED_REGIONS  # slow to import, and needed only with a country

        if country is not None and country.upper() not in SUPPORTED_REGIONS:
            raise ValueError(f"{country!r} is not a two-letter country code, such as 'US' or 'GB'")
        return country and country.upper()

    @model_validator(mode="after")
    def _queues_are_named(self) -> Self:
        if self.queue_log and not self.queues:
            raise ValueError("name the support `queues` to count, since calls to sales and billing tell of no fault")
        return self


class RadiusSettings(Section):
    detail: Path | None = None  # FreeRADIUS's folder of detail files, or one such file
    fault_causes: tuple[str, ...] = ("Lost-Carrier", "Lost-Service", "Idle-Timeout", "Port-Error")

    @field_validator("fault_causes")
    @classmethod
    def _known_causes(cls, causes: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [cause for cause in causes if cause not in TERMINATE_CAUSES]:
            raise ValueError(f"{unknown[0]!r} is none of {', '.join(TERMINATE_CAUSES)}")
        return causes


class ZabbixSettings(Section):
    export: Path | None = None  # the server's ExportDir
    loss_items: tuple[str, ...] = ("ICMP loss",)  # the names of the items with the key icmppingloss
    ping_items: tuple[str, ...] = ("ICMP ping",)  # and of those with icmpping
    count: int = Field(3, ge=1, le=10_000)  # the packets behind a value


class FeedSettings(Section):
    """Weather alerts or a maintenance calendar, read again and again."""

    name: str = Field(min_length=1, max_length=100)
    url: SecretStr | None = None
    path: Path | None = None
    every_seconds: float = Field(120, ge=1)

    @field_validator("url")
    @classmethod
    def _is_web_address(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None or re.match(r"(https?|webcal)://[^\s/]", url.get_secret_value(), re.IGNORECASE):
            return url
        raise ValueError("it is not an address that starts with https://, http:// or webcal://")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError("a feed has either a `url` or a `path`")
        return self


class SourceSettings(Section):
    timezone: str = "UTC"  # of calendars and call exports that state none
    columns: ColumnSettings = ColumnSettings()
    ping: PingSettings = PingSettings()
    weather: WeatherSettings = WeatherSettings()
    calls: CallSettings = CallSettings()
    radius: RadiusSettings = RadiusSettings()
    zabbix: ZabbixSettings = ZabbixSettings()
    feeds: tuple[FeedSettings, ...] = ()
    prometheus: tuple[PrometheusSettings, ...] = ()

    @field_validator("feeds")
    @classmethod
    def _named_once(cls, feeds: tuple[FeedSettings, ...]) -> tuple[FeedSettings, ...]:
        if len({feed.name for feed in feeds}) < len(feeds):
            raise ValueError("two feeds have the same name")
        return feeds

    @field_validator("prometheus", mode="before")
    @classmethod
    def _numbered(cls, servers: object) -> object:
        """Each server but the first is named by its place, unless it has a name."""
        if not isinstance(servers, list):
            return servers
        return [
            {"name": f"prometheus-{place}", **server} if place > 1 and isinstance(server, dict) else server
            for place, server in enumerate(servers, 1)
        ]

    @model_validator(mode="after")
    def _servers_named_once(self) -> Self:
        names = [feed.name for feed in self.feeds] + [server.name for server in self.prometheus]
        if twice := [server.name for server in self.prometheus if names.count(server.name) > 1]:
            raise ValueError(f"{twice[0]!r} is the name of a [[prometheus]] and of another feed; give each its own")
        return self
