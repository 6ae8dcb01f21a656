"""A person who signs in."""

from typing import Literal

from pydantic import Field, SecretStr, field_validator

from truckroll.settings.policy import Section

Role = Literal["viewer", "operator"]


class User(Section):
    name: str = Field(min_length=1, max_length=256)
    role: Role = "viewer"
    password_hash: SecretStr | None = None  # without one, only a proxy can sign the user in

    @field_validator("password_hash")
    @classmethod
    def _hashed(cls, given: SecretStr | None) -> SecretStr | None:
        import argon2  # most commands never need it

        try:
            if given is not None:
                argon2.extract_parameters(given.get_secret_value())
        except ValueError:
            raise ValueError("it is not an Argon2 hash; `truckroll password` makes one") from None
        return given
