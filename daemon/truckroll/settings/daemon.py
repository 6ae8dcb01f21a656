"""The settings: a TOML file, then systemd's credentials, then the environment, each overriding the one before."""

import json
import os
import re
import ssl
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from ipaddress import ip_address
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, SecretStr, ValidationError, field_validator, model_validator

from truckroll.errors import BadSetup
from truckroll.settings.policy import Policy, Section
from truckroll.settings.receivers import ReceiverSettings
from truckroll.settings.sources import SourceSettings
from truckroll.settings.store import StoreSettings
from truckroll.settings.tls import tls_context
from truckroll.settings.users import Role, User

_PREFIX = "TRUCKROLL_"
_SHORTEST_TOKEN = 16

Place = tuple[str | int, ...]  # the keys and list positions that lead to a setting


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        if not host or {"@", "/"} & set(host) or not port.isdecimal() or int(port) > 65_535:
            raise ValueError("it is not an address; write one like '127.0.0.1:9870'")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _topic_filter(topic: str) -> str:
    levels = topic.split("/")
    if not topic or "#" in levels[:-1] or any(len(level) > 1 and {"#", "+"} & set(level) for level in levels):
        raise ValueError(f"{topic!r} is not a topic filter; write one like 'truckroll/events/north/#'")
    return topic


def _covers(wide: str, narrow: str) -> bool:
    """Whether the first topic filter matches every topic that the second does."""
    for ours, theirs in zip_longest(wide.split("/"), narrow.split("/")):
        if ours == "#" or not (ours == theirs or (ours == "+" and theirs not in ("#", None))):
            return ours == "#"
    return True


class MqttSettings(Section):
    url: SecretStr | None = None
    username: str | None = None
    password: SecretStr | None = None
    client_id: str = Field("truckroll", min_length=1)
    topics: tuple[Annotated[str, AfterValidator(_topic_filter)], ...] = Field(("truckroll/events/#",), min_length=1)
    decisions_topic: str = Field("truckroll/decisions", pattern=r"^[^#+]*[^#+/]$")
    session_days: float = Field(7, gt=0, le=3650)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @field_validator("topics")
    @classmethod
    def _each_once(cls, topics: tuple[str, ...]) -> tuple[str, ...]:
        """A broker may deliver a message once for each filter that it matches."""
        distinct = dict.fromkeys(topics)
        return tuple(one for one in distinct if not any(other != one and _covers(other, one) for other in distinct))

    @field_validator("url")
    @classmethod
    def _broker_url(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            parts = urlsplit(url.get_secret_value()) if url else None
            usable = parts is None or (parts.scheme in ("mqtt", "mqtts") and parts.hostname and parts.port != 0)
        except ValueError:  # its text may quote a password
            parts, usable = None, False
        if parts and "@" in parts.path + parts.query + parts.fragment:  # part of the password would pass for the host
            raise ValueError("write /, ? and # in its password as %2F, %3F and %23, or use `password`")
        if not usable:
            raise ValueError("write it like 'mqtt://host:1883', or 'mqtts://host:8883' for TLS")
        return url or None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.ca_file or self.cert_file or self.key_file) and not self._encrypted:
            raise ValueError("certificates are set, but the url does not begin with mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.password and not (self.username or (self.url and urlsplit(self.url.get_secret_value()).username)):
            raise ValueError("password needs username")
        self.tls()
        return self

    @property
    def address(self) -> Address | None:
        if self.url is None:
            return None
        url = urlsplit(self.url.get_secret_value())
        return Address(url.hostname or "", url.port or (8883 if self._encrypted else 1883))

    @property
    def _encrypted(self) -> bool:
        return self.url is not None and urlsplit(self.url.get_secret_value()).scheme == "mqtts"

    def tls(self) -> ssl.SSLContext | None:
        """A context that verifies the broker's certificate and name."""
        files = self.ca_file, self.cert_file, self.key_file
        return tls_context(ssl.Purpose.SERVER_AUTH, *files) if self._encrypted else None


class _Listener(Section):
    listen: str

    @field_validator("listen")
    @classmethod
    def _address(cls, text: str) -> str:
        return str(Address.parse(text))

    @property
    def address(self) -> Address:
        return Address.parse(self.listen)


class BrokerSettings(_Listener):
    """The embedded broker, which runs when `mqtt.url` is left out."""

    listen: str = "127.0.0.1:1883"
    username: str = Field("truckroll", min_length=1)
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if not self.password and not is_loopback(self.address.host):
            raise ValueError(f"{self.listen} is open to other machines, so set password or password_file")
        return self


class HttpSettings(_Listener):
    listen: str = "127.0.0.1:9870"
    token: SecretStr | None = None
    user_header: str | None = None
    default_role: Role = "operator"  # for a name in that header that is not among the users
    cert_file: Path | None = None
    key_file: Path | None = None

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if self.token is None and not is_loopback(self.address.host):
            raise ValueError(f"{self.listen} is open to other machines, so set token or token_file")
        if self.user_header is not None and not re.fullmatch(r"[\w-]+", self.user_header, re.ASCII):
            raise ValueError("user_header must be the name of a header, such as X-Forwarded-User")
        if self.user_header and self.token is None:
            raise ValueError("anyone could send user_header, so set token or token_file, and let the proxy add it")
        if self.token is not None and len(self.token) < _SHORTEST_TOKEN:
            raise ValueError(f"the token has fewer than {_SHORTEST_TOKEN} characters; try `openssl rand -hex 24`")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        self.tls()
        return self

    def tls(self) -> ssl.SSLContext | None:
        return tls_context(ssl.Purpose.CLIENT_AUTH, None, self.cert_file, self.key_file) if self.cert_file else None


class RetentionSettings(Section):
    journal_hours: float = Field(24, ge=0)
    history_days: float = Field(56, ge=0)
    decision_days: float = Field(400, gt=0)
    max_gigabytes: float = Field(8, gt=0)
    models: int = Field(30, ge=2)


class TrainingSettings(Section):
    enabled: bool = True
    every_hours: float = Field(24, gt=0)
    timeout_minutes: float = Field(240, gt=0)


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "text", "json"] = "auto"


class Settings(Policy, SourceSettings, ReceiverSettings):
    nodes: Path | None = None
    model: Path | None = None
    state_dir: Path = Path("state")
    clock: Literal["wall", "events"] = "wall"
    store: StoreSettings = StoreSettings()
    mqtt: MqttSettings = MqttSettings()
    broker: BrokerSettings = BrokerSettings()
    http: HttpSettings = HttpSettings()
    retention: RetentionSettings = RetentionSettings()
    training: TrainingSettings = TrainingSettings()
    log: LogSettings = LogSettings()
    users: tuple[User, ...] = ()

    @model_validator(mode="after")
    def _check_users(self) -> Self:
        for name, count in Counter(user.name.casefold() for user in self.users).items():
            if count > 1:
                raise ValueError(f"{count} users have the name {name!r}")
        if self.users and self.http.token is None:
            raise ValueError("with [[users]], programs need a way in too, so set http.token or http.token_file")
        return self

    def user(self, name: str) -> User | None:
        """In any letter case."""
        return next((user for user in self.users if user.name.casefold() == name.casefold()), None)

    @property
    def location(self) -> Path | StoreSettings:
        """Where the state is kept."""
        return self.store if self.store.url else self.state_dir

    @property
    def policy(self) -> Policy:
        """The part that decisions depend on. It holds no secret."""
        return Policy(**{name: getattr(self, name) for name in Policy.model_fields})


def load_settings(path: Path | None = None) -> Settings:
    """Raises BadSetup with a line for each bad key. No message quotes a secret."""
    table: dict[str, Any] = {"state_dir": "state", **(_read_toml(path) if path else {})}
    origins = {}
    for origin, place, value in _overrides(os.environ):
        origins[place] = origin
        _assign(table, place, value)
    try:
        return Settings.model_validate(_resolve(table, Settings, (), path.parent.absolute() if path else Path.cwd()))
    except ValidationError as error:
        lines = (
            f"{origins.get(problem['loc'], path or 'settings')}: {_dotted(problem['loc'])}: {_cause(problem)}"
            for problem in error.errors(include_input=False)
        )
        raise BadSetup("\n".join(lines)) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadSetup(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadSetup(f"{path}: the file is not UTF-8; save it again as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BadSetup(f"{path}: not valid TOML: {error}") from None


def _overrides(environment: Mapping[str, str]) -> Iterator[tuple[str, Place, str]]:
    """The origin, the place and the value of each setting from a credential or a variable."""
    if folder := environment.get("CREDENTIALS_DIRECTORY"):
        for file in sorted(Path(folder).glob("*.*")):
            if _holds(_annotation_at(_place(file.name.split("."))), SecretStr):
                yield f"the credential {file.name}", _place(f"{file.name}_file".split(".")), str(file)
    for name, value in sorted(environment.items()):
        keys = name.removeprefix(_PREFIX).lower().split("__")
        # Kubernetes sets TRUCKROLL_PORT and its like for a Service of that name, so those are no error.
        if name.startswith(_PREFIX) and (len(keys) > 1 or keys[0] in Settings.model_fields):
            yield name, _place(keys), value


def _place(keys: list[str]) -> Place:
    return tuple(int(key) if key.isdecimal() else key for key in keys)


def _assign(table: Any, place: Place, text: str) -> None:
    """Sets the value, and makes any table or list entry that is missing on the way to it."""
    try:
        for key, following in zip(place, (*place[1:], None), strict=True):
            empty: Any = [] if isinstance(following, int) else {}
            if isinstance(table, list) and key == len(table):
                table.append(empty)
            elif isinstance(table, dict):
                table.setdefault(key, empty)
            parent, table = table, table[key]
    except (IndexError, TypeError):
        raise BadSetup(f"{_dotted(place)} cannot be set: the settings have no such table or list entry") from None
    if isinstance(key, str) and isinstance(parent, dict):  # a secret and its file override each other
        parent.pop(key.removesuffix("_file") if key.endswith("_file") else f"{key}_file", None)
    parent[key] = text
    if text.startswith(("[", "{")) and not _holds(_annotation_at(place), SecretStr):
        with suppress(ValueError):  # an IPv6 address begins like a JSON list
            parent[key] = json.loads(text)


def _resolve(value: Any, annotation: Any, place: Place, folder: Path) -> Any:
    """Anchors paths at `folder`, and reads each secret `KEY` from its `KEY_file`."""
    if isinstance(value, str) and _holds(annotation, Path):
        return folder / _path(value, place)
    if isinstance(value, list):
        return [_resolve(item, annotation, (*place, i), folder) for i, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    fields, resolved = _fields(annotation), {}
    for key, item in value.items():
        name = str(key).removesuffix("_file")
        if key not in fields and _holds(fields.get(name), SecretStr):
            if name in value:
                raise BadSetup(f"{_dotted((*place, name))} and {key} are both set; keep one")
            resolved[name] = _read_secret(folder, str(item), (*place, key))
        else:
            resolved[key] = _resolve(item, fields.get(key), (*place, key), folder)
    return resolved


def _path(text: str, place: Place) -> Path:
    """Errors quote paths, so a secret that was put in the place of one stops here."""
    text = os.path.expandvars(text)
    if re.search(r"://|[\n\0]|^-----", text):
        raise BadSetup(f"{_dotted(place)}: it must name a file, and holds a URL or a file's content")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's raises for an unknown user


def _read_secret(folder: Path, name: str, place: Place) -> str:
    file = folder / _path(name, place)
    try:
        return file.read_text("utf-8-sig").strip()
    except OSError as error:  # the name may be the secret itself
        raise BadSetup(f"{_dotted(place)}: the file that it names, from {folder}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadSetup(f"{_dotted(place)}: {file} is not UTF-8 text") from None


def _types_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)


def _holds(annotation: Any, kind: type) -> bool:
    return kind in _types_in(annotation)


def _fields(annotation: Any) -> dict[str, Any]:
    sections = (kind for kind in _types_in(annotation) if isinstance(kind, type) and issubclass(kind, BaseModel))
    return {name: field.annotation for section in sections for name, field in section.model_fields.items()}


def _annotation_at(place: Place) -> Any:
    annotation: Any = Settings
    for key in place:
        annotation = annotation if isinstance(key, int) else _fields(annotation).get(key)
    return annotation


def _dotted(place: Place) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).lstrip(".") or "top level"


def _cause(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "tuple_type":
        tables = _fields(_annotation_at(problem["loc"]))
        return f"write each as [[{_dotted(problem['loc'])}]], in double brackets" if tables else "write a list, in [ ]"
    if problem["type"] != "extra_forbidden":
        return str(problem["msg"]).removeprefix("Value error, ")
    *table, key = problem["loc"]
    if table and key in Settings.model_fields:
        return f"no such setting here; move {key} above the first [table]"
    close = get_close_matches(str(key).lower(), _fields(_annotation_at(tuple(table))), n=1)
    return "no such setting" + (f"; did you mean {close[0]}?" if close else "")
