"""A tabulated result that also holds arrays."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import PlainValidator, TypeAdapter

from pdn.analysis.common.tabulated import Tabulated, plain
from pdn.arrays import Array

Stored = Annotated[Array, PlainValidator(np.asarray)]


class Arrayed(Tabulated):
    """Declare each array as `Stored`, with `field(compare=False)`."""

    arrays: ClassVar[Mapping[str, tuple[str, str]]]  # the axes and the unit of each

    @classmethod
    def read(cls, path: str | Path) -> Self:
        from pdn.formats.hdf5 import get, reading

        with reading(path, cls.kind) as file:
            arrays = {name: get(file, name) for name in cls.arrays}
            return TypeAdapter(cls).validate_python(json.loads(file.attrs["result"]) | arrays)

    def _write_hdf5(self, path: str | Path, table: dict[str, list[Any]]) -> None:
        from pdn.formats.hdf5 import creating, put

        with creating(path, self.kind) as file:
            file.attrs["result"] = json.dumps(self, default=plain)
            for name, (axes, unit) in self.arrays.items():
                put(file, name, getattr(self, name), axes, unit)
