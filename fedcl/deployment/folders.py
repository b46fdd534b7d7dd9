"""What the coordinator's folder and a hospital's kit have in common."""

import re
from typing import Literal

from pydantic import field_validator

from fedcl.config.base import Settings

_ADDRESS = re.compile(r"(?:\[([\da-fA-F:]+)\]|([a-zA-Z\d](?:[a-zA-Z\d.-]*[a-zA-Z\d])?)):(\d{1,5})")


class Address(Settings):
    """Where hospitals reach the server."""

    format: Literal[1] = 1
    address: str

    @field_validator("address")
    @classmethod
    def _has_host_and_port(cls, address: str) -> str:
        if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts[3]) < 1 << 16:
            raise ValueError("expected a host and a port, such as fedcl.example.org:8443")
        return address

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.address.rpartition(":")[2])
