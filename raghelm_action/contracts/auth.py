"""The `auth` section of an HTTP target or a model's server."""

from typing import Self

from pydantic import Field, model_validator

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.types import Model, Text


class OAuth2Config(Model):
    token_url: str = Field(description="The token endpoint. May contain `${NAME}`.")
    client_id: Text = Field(description="May contain `${NAME}`.")
    client_secret: Text = Field(description="Give it as `${NAME}`.")
    scope: str | None = Field(None, description="The scopes, with spaces between them.")
    audience: str | None = Field(None, description="The API's identifier, if the server requires one.")


class AuthConfig(Model):
    oauth2: OAuth2Config | None = Field(None, description="OAuth 2's client credentials grant.")
    command: list[Text] | None = Field(None, min_length=1, description="A program that prints a token.")

    @model_validator(mode="after")
    def _validate_auth_method(self) -> Self:
        if (self.oauth2 is None) == (self.command is None):
            raise BadValueError(
                "must set exactly one authentication method", "Give either `oauth2` or `command`."
            )
        return self
