"""The people who sign in."""

from collections import Counter
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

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


class UserSettings(BaseModel):
    """The users' part of the settings file."""

    model_config = ConfigDict(hide_input_in_errors=True)

    users: tuple[User, ...] = ()

    def user(self, name: str) -> User | None:
        """In any letter case."""
        return next((user for user in self.users if user.name.casefold() == name.casefold()), None)

    @model_validator(mode="after")
    def _distinct_users(self) -> Self:
        for name, count in Counter(user.name.casefold() for user in self.users).items():
            if count > 1:
                raise ValueError(f"{count} users have the name {name!r}")
        return self
