"""The shape of a decoder-only transformer."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from pdn.errors import InputError
from pdn.inference.huggingface import read_config
from pdn.spec import Spec

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Size = Annotated[int, Field(ge=1, le=2**24)]
Precision = Annotated[
    Literal["bf16", "fp16", "fp8", "int8", "fp4", "int4"],
    BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value),
]


class Experts(Spec):
    """A mixture of experts in place of the feed-forward block."""

    count: Size
    active: Size  # for each token
    intermediate: Size
    shared_intermediate: int = Field(0, ge=0, le=2**24)  # of the experts that every token visits
    dense_layers: tuple[int, ...] = ()
    precision: Precision | None = None  # where it differs from the other weights

    @model_validator(mode="after")
    def _enough(self) -> Self:
        if self.active > self.count:
            raise InputError(f"{self.active} active experts of {self.count}; lower active")
        return self


class Latent(Spec):
    """Multi-head latent attention, which caches one compressed vector for each token."""

    kv_rank: Size
    query_rank: Size | None = None
    rope_dim: Size
    value_dim: Size


class Model(Spec):
    """A preset, a TOML file, or a Hugging Face `config.json` or its folder."""

    preset_folder = "workloads/models"

    name: str = "model"
    layers: int = Field(ge=1, le=1024)
    hidden: Size
    heads: Size
    kv_heads: Size
    head_dim: Size  # without the rotary part, under latent attention
    intermediate: Size
    vocabulary: Size
    gated: bool = True
    tied_embeddings: bool = False
    learned_positions: int = Field(0, ge=0, le=2**24)
    window: Size | None = None  # tokens that a sliding-window layer sees
    full_attention_layers: tuple[int, ...] = ()  # the layers that have no window
    precision: Precision = "bf16"
    experts: Experts | None = None
    latent: Latent | None = None

    @classmethod
    def read(cls, path: Path) -> dict[str, Any]:
        if path.suffix.lower() == ".toml":
            return {"name": path.stem} | super().read(path)
        return read_config(path / "config.json" if path.is_dir() else path)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw how the parameters divide among the kernels."""
        from pdn.inference.accelerator import Accelerator
        from pdn.inference.kernels import list_kernels
        from pdn.plots.specs import plot_parameters

        kernels = list_kernels(self, Accelerator.open("h100-sxm"), 1, None)  # any chip would do
        names = np.array(kernels.names)
        totals = {name: kernels.weights[names == name].sum() for name in kernels.names}
        return plot_parameters(self.name, {name: n for name, n in totals.items() if n}, ax)

    def is_windowed(self, layer: int) -> bool:
        return self.window is not None and layer not in self.full_attention_layers

    def is_sparse(self, layer: int) -> bool:
        return self.experts is not None and layer not in self.experts.dense_layers
