"""The one container for everything that moves or is checkpointed."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedcl.errors import FedclError
from fedcl.storage import write_atomically

FORMAT = 1
_HEADER = "header"

Arrays = Mapping[str, NDArray[Any]]


class ParcelError(FedclError):
    """Bytes that are not an intact parcel."""


@dataclass(frozen=True, eq=False)
class Parcel:
    """Named arrays by kind (`weights`, `fisher`, ...) with JSON metadata."""

    arrays: Mapping[str, Arrays] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def _flat(self) -> dict[str, NDArray[Any]]:
        return {
            f"{kind}/{name}": np.asarray(self.arrays[kind][name], order="C")
            for kind in sorted(self.arrays)
            for name in sorted(self.arrays[kind])
        }

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the content, whatever the layout of the serialised form."""
        layout = [(name, array.dtype.str, array.shape) for name, array in self._flat.items()]
        state = hashlib.sha256(json.dumps([self.meta, layout], sort_keys=True).encode())
        for array in self._flat.values():
            state.update(array.data)
        return state.hexdigest()

    def to_bytes(self) -> bytes:
        header = json.dumps({"format": FORMAT, "digest": self.digest, "meta": self.meta})
        # An array, because safetensors reads its own metadata only from files.
        header_array = np.frombuffer(header.encode(), dtype=np.uint8)
        return safetensors.numpy.save({**self._flat, _HEADER: header_array})

    @classmethod
    def from_bytes(cls, content: bytes, origin: object = "message") -> Self:
        arrays: dict[str, dict[str, NDArray[Any]]] = {}
        try:
            flat = safetensors.numpy.load(content)
            header = json.loads(flat.pop(_HEADER).tobytes())
            if header["format"] != FORMAT:
                raise ParcelError(f"{origin}: parcel format {header['format']} needs a newer fedcl")
            for key, array in flat.items():
                kind, name = key.split("/", 1)
                arrays.setdefault(kind, {})[name] = array
            parcel, expected = cls(arrays, header["meta"]), header["digest"]
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ParcelError(f"{origin}: damaged, or not a parcel ({error})") from error
        if parcel.digest != expected:
            raise ParcelError(f"{origin}: damaged (its content does not match its digest)")
        return parcel

    def save(self, path: Path) -> None:
        write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.from_bytes(path.read_bytes(), origin=path)
        except ParcelError as error:
            raise ParcelError(f"{error}; remove the file to compute it again") from error
