"""The settings of the receivers of decisions."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from truckroll.settings.policy import Section

MQTT = "mqtt"  # the name of the receiver that needs no settings


def _plain(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        raise ValueError("a name has up to 64 letters, digits, dots, dashes or underscores, and no space: noc-chat")
    return name


class Receiver(Section):
    """What all receivers share."""

    kind: ClassVar[str]

    name: Annotated[str, AfterValidator(_plain)] | None = None
    url: SecretStr
    token: SecretStr | None = None
    ca_file: Path | None = None
    proxy: SecretStr | None = None
    kinds: tuple[Literal["dispatch", "staffing", "notice"], ...] | None = Field(None, min_length=1)
    regions: tuple[str, ...] | None = Field(None, min_length=1)
    least_severity: Literal["info", "warning", "critical"] = "info"  # this and `topics` filter only notices
    topics: tuple[str, ...] | None = Field(None, min_length=1)
    timeout_seconds: float = Field(15, gt=0, le=300)
    give_up_hours: float = Field(24, gt=0)


class WebhookReceiver(Receiver):
    kind = "webhook"

    secret: SecretStr | None = None


class AlertmanagerReceiver(Receiver):
    kind = "alertmanager"

    labels: dict[str, str] = Field(default_factory=dict)
    resend_seconds: float = Field(60, gt=0, le=3600)


class SlackReceiver(Receiver):
    kind = "slack"


class ReceiverSettings(BaseModel):
    """The receivers' part of the settings file. `channels.open_channels` checks the secrets in it."""

    model_config = ConfigDict(hide_input_in_errors=True)

    webhooks: tuple[WebhookReceiver, ...] = ()
    alertmanagers: tuple[AlertmanagerReceiver, ...] = ()
    slack: tuple[SlackReceiver, ...] = ()

    def named_receivers(self) -> Iterator[tuple[str, Receiver]]:
        """Each receiver with the name that stands for it in logs and metrics, since its URL is a secret."""
        for receivers in (self.webhooks, self.alertmanagers, self.slack):
            for number, receiver in enumerate(receivers, 1):
                yield receiver.name or f"{receiver.kind}-{number}", receiver

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        [(name, count)] = Counter([MQTT, *(name for name, _ in self.named_receivers())]).most_common(1)
        if count > 1:
            raise ValueError(f"{count} receivers have the name {name!r}")
        return self
