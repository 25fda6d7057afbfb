"""How a judge behind a server is asked."""

from pydantic import Field

from data_schemas.base import Settings
from data_schemas.targets import Arguments, Text


class JudgeServerSettings(Settings):
    """For an `api:` judge. Keys that a target also has mean the same, and have its defaults."""

    base_url: Text | None = None
    api_key_env: Text | None = None
    prompt: Text | None = None  # text, or a file, with {conversation}, {answer_a} and {answer_b}
    temperature: float = Field(0.0, ge=0)
    max_tokens: int = Field(1024, ge=1)
    revision: Text | None = None
    extra_body: Arguments | None = None
    concurrency: int | None = Field(None, ge=1)
    retries: int | None = Field(None, ge=0)
    timeout: float | None = Field(None, gt=0)
