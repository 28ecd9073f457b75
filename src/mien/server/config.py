"""Server configuration: bind address, token and resource limits."""

import ipaddress
from dataclasses import dataclass, field

from mien.errors import UsageError

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8420
# An hour of 4K video from a phone is 10 to 25 GB.
DEFAULT_MAX_UPLOAD_GB = 32.0
DEFAULT_MAX_QUEUE = 64

_MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True, slots=True)
class ServerSettings:
    """Port 0 selects a free port. `max_queue` counts uploading, queued and running jobs."""

    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    token: str | None = field(default=None, repr=False)
    max_upload_gb: float = DEFAULT_MAX_UPLOAD_GB
    max_queue: int = DEFAULT_MAX_QUEUE

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise UsageError(
                f"Listening on the non-loopback host {self.host!r} needs a token. Set "
                f"MIEN_TOKEN to a secret of at least {_MIN_TOKEN_LENGTH} characters."
            )
        if self.token is not None and not (
            len(self.token) >= _MIN_TOKEN_LENGTH
            and all("!" <= character <= "~" for character in self.token)
        ):
            raise UsageError(
                f"A token needs at least {_MIN_TOKEN_LENGTH} ASCII characters, and no spaces."
            )
        if not 0 < self.max_upload_gb < float("inf") or self.max_queue < 1:
            raise UsageError(
                "The upload size limit and the queue limit must be finite and above 0, got "
                f"{self.max_upload_gb} GB and {self.max_queue} jobs."
            )

    @property
    def max_upload_bytes(self) -> int:
        return round(self.max_upload_gb * 10**9)


def is_loopback(host: str) -> bool:
    """Check `host` without a DNS lookup, since any domain can resolve to a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
