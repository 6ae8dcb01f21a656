"""Where the state is kept, if not in the state folder."""

from pydantic import Field, SecretStr, field_validator

from truckroll.settings.policy import Section


class StoreSettings(Section):
    url: SecretStr | None = None
    password: SecretStr | None = None
    lease_seconds: float = Field(3, ge=1, le=600)

    @field_validator("url")
    @classmethod
    def _database_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url:
            scheme, _, rest = url.get_secret_value().partition("://")
            if scheme not in ("postgresql", "postgres"):
                raise ValueError("write it like 'postgresql://user@host/database'")
            if set(rest.rpartition("@")[0]) & set("@/?"):  # part of the password would be logged as the host
                raise ValueError("write @, / and ? in its password as %40, %2F and %3F, or use `password`")
        return url or None

    def __str__(self) -> str:
        """Without the login and the parameters."""
        rest = self.url.get_secret_value().partition("://")[2] if self.url else ""
        return f"postgresql://{rest.rpartition('@')[2].partition('?')[0]}"
