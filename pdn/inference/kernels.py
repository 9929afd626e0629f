"""The kernels of one forward pass, and the work that each does on one device.

Work is linear in a few counts that describe a pass, so it is a matrix, and any number of passes
cost one product.
"""

from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pdn.arrays import Floats
from pdn.inference.accelerator import Accelerator
from pdn.inference.model import Model

# Four-bit formats also hold a scale for each 32 weights.
_BYTES = {"bf16": 2.0, "fp16": 2.0, "fp8": 1.0, "int8": 1.0, "fp4": 17 / 32, "int4": 17 / 32}
_VALUE = 2.0  # bytes of an activation or a cached value
_VECTOR_OPS = 4.0  # for each element of a norm, an activation function or a softmax; an estimate


class Count(IntEnum):
    """The columns that describe a pass. A pair is one query and one key that it attends to."""

    ONE = 0
    TOKENS = 1
    SAMPLED = 2
    EXPERTS = 3  # that at least one token visits
    PREFILL_PAIRS = 4
    DECODE_PAIRS = 5
    CACHED = 6  # tokens read from the KV cache
    WINDOW_PREFILL_PAIRS = 7
    WINDOW_DECODE_PAIRS = 8
    WINDOW_CACHED = 9


# Tensor work is in 16-bit FLOPs of equal time, vector work in FLOPs, and traffic in bytes.
TENSOR, VECTOR, MEMORY, LINK = range(4)


class Kernel(NamedTuple):
    name: str
    work: Floats  # (resources, counts)
    parameters: float = 0.0  # of the whole model
    stored: float = 0.0  # bytes of weights on one device


class Block(NamedTuple):
    """Kernels that run `repeat` times, as layers from `layer` on, or outside the layers (-1)."""

    first: int
    size: int
    repeat: int
    layer: int


@dataclass(frozen=True, eq=False)
class Kernels:
    """Each distinct kernel of a model, and the blocks that a pass plays in order."""

    model: Model
    names: tuple[str, ...]
    work: Floats  # (resources, counts, kernels)
    blocks: tuple[Block, ...]
    plays: Floats  # (kernels,): how often each runs in a pass
    weights: Floats  # (kernels,): the parameters of each, over all its plays
    stored: float  # bytes of weights on one device

    @property
    def parameters(self) -> float:
        return float(self.weights.sum())

    @property
    def cached_bytes(self) -> float:
        """The KV cache that a token adds on one device, until a window drops it."""
        return float(self.work[MEMORY, [Count.CACHED, Count.WINDOW_CACHED]].sum(0) @ self.plays)


def list_kernels(model: Model, chip: Accelerator, devices: int, precision: str | None) -> Kernels:
    """Split a model over `devices` by tensor parallelism. `precision` overrides the model's."""
    shard = _Shard(model, chip, devices, precision)
    kernels = shard.embedding()
    blocks = [Block(0, len(kernels), 1, -1)]
    known: dict[tuple[bool, bool], tuple[int, int]] = {}
    kinds = groupby(range(model.layers), lambda n: (model.is_windowed(n), model.is_sparse(n)))
    for kind, group in kinds:
        if kind not in known:
            layer = shard.attention(kind[0]) + shard.feed_forward(kind[1])
            known[kind] = len(kernels), len(layer)
            kernels += layer
        layers = list(group)
        blocks.append(Block(*known[kind], len(layers), layers[0]))
    head = shard.head()
    blocks.append(Block(len(kernels), len(head), 1, -1))
    names, work, parameters, stored = zip(*kernels, *head, strict=True)
    plays = np.zeros(len(names))
    for block in blocks:
        plays[block.first : block.first + block.size] += block.repeat
    totals = plays * parameters, float(plays @ stored)
    return Kernels(model, names, np.stack(work, axis=-1), tuple(blocks), plays, *totals)


def _work(*terms: tuple[int, Count, float]) -> Floats:
    work = np.zeros((4, len(Count)))
    for resource, count, amount in terms:
        work[resource, count] += amount
    return work


@dataclass(frozen=True)
class _Shard:
    """One device's part of each operation."""

    model: Model
    chip: Accelerator
    devices: int
    override: str | None

    @property
    def precision(self) -> str:
        return self.override or self.model.precision

    def embedding(self) -> list[Kernel]:
        model = self.model
        rows = model.learned_positions + (0 if model.tied_embeddings else model.vocabulary)
        size = rows * model.hidden
        lookup = self._elementwise("embedding", model.hidden, 2)
        return [lookup._replace(parameters=size, stored=_VALUE * size / self.devices)]

    def head(self) -> list[Kernel]:
        model = self.model
        logits = self._matmul("logits", model.hidden, model.vocabulary, "bf16", Count.SAMPLED)
        sampling = _work(
            (VECTOR, Count.SAMPLED, _VECTOR_OPS * model.vocabulary),
            (MEMORY, Count.SAMPLED, self.chip.sampling_sweeps * model.vocabulary * 4),
        )
        return [self._norm("final norm"), logits, Kernel("sampling", sampling)]

    def attention(self, windowed: bool) -> list[Kernel]:
        model, latent = self.model, self.model.latent
        heads, hidden, dim = model.heads / self.devices, model.hidden, model.head_dim
        if latent:
            cached: float = latent.kv_rank + latent.rope_dim
            value_dim, query_dim = latent.value_dim, dim + latent.rope_dim
            # Decode folds the up-projections into the query, and attends in the latent space.
            prefill_width, decode_width = query_dim + value_dim, cached + latent.kv_rank
            project = [
                *self._linear("latent down", hidden, (latent.query_rank or 0) + cached, parts=1),
                *self._linear("query", latent.query_rank or hidden, model.heads * query_dim),
                *self._linear("latent up", latent.kv_rank, model.heads * (dim + value_dim)),
            ]
        else:
            cached = 2 * dim * max(model.kv_heads / self.devices, 1)  # a head is never divided
            value_dim = query_dim = dim
            prefill_width = decode_width = 2 * dim
            project = self._linear("qkv", hidden, (model.heads + 2 * model.kv_heads) * dim)
        first = Count.WINDOW_PREFILL_PAIRS if windowed else Count.PREFILL_PAIRS
        prefill, decode, read = (Count(first + n) for n in range(3))
        attend = _work(
            (TENSOR, prefill, 2 * heads * prefill_width),
            (TENSOR, decode, 2 * heads * decode_width),
            (VECTOR, prefill, heads * _VECTOR_OPS),
            (VECTOR, decode, heads * _VECTOR_OPS),
            (MEMORY, read, _VALUE * cached),
            (MEMORY, Count.TOKENS, _VALUE * heads * (query_dim + value_dim)),
        )
        return [
            self._norm("attention norm"),
            *project,
            self._elementwise("rotary and KV write", heads * query_dim + cached, 2),
            Kernel("attention", attend),
            *self._linear("attention output", model.heads * value_dim, hidden, by_rows=True),
            *self._all_reduce("attention all-reduce"),
        ]

    def feed_forward(self, sparse: bool) -> list[Kernel]:
        model, experts = self.model, self.model.experts
        if sparse and experts:
            precision = self.override or experts.precision or model.precision
            routed = self._mlp("expert", experts.intermediate, precision)
            body = [
                self._matmul("router", model.hidden, experts.count, "bf16", parts=1),
                self._elementwise("routing", experts.count, 2),
                *(self._routed(kernel, experts.count, experts.active) for kernel in routed),
                self._elementwise("expert sum", model.hidden, experts.active + 1),
            ]
            if experts.shared_intermediate:
                body += self._mlp("shared expert", experts.shared_intermediate, self.precision)
        else:
            body = self._mlp("mlp", model.intermediate, self.precision)
        return [self._norm("mlp norm"), *body, *self._all_reduce("mlp all-reduce")]

    def _mlp(self, name: str, width: int, precision: str) -> list[Kernel]:
        hidden, branches = self.model.hidden, 1 + self.model.gated
        return [
            *self._linear(f"{name} up", hidden, branches * width, precision),
            self._elementwise(f"{name} activation", width / self.devices, branches + 1),
            *self._linear(f"{name} down", width, hidden, precision, by_rows=True),
        ]

    @staticmethod
    def _routed(kernel: Kernel, count: int, active: int) -> Kernel:
        """Turn one expert's kernel into the grouped kernel that serves them all."""
        work = np.zeros_like(kernel.work)
        work[:, Count.TOKENS] = active * kernel.work[:, Count.TOKENS]
        work[:, Count.EXPERTS] = kernel.work[:, Count.ONE]
        return Kernel(kernel.name, work, count * kernel.parameters, count * kernel.stored)

    def _linear(
        self,
        name: str,
        inputs: float,
        outputs: float,
        precision: str | None = None,
        by_rows: bool = False,
        parts: int | None = None,
    ) -> list[Kernel]:
        """A matrix product, after narrowing its input if the tensor units take that format."""
        precision = precision or self.precision
        product = self._matmul(name, inputs, outputs, precision, Count.TOKENS, by_rows, parts)
        if self._speed(precision) == 1:
            return [product]
        width = inputs / self.devices if by_rows else inputs
        return [self._elementwise(f"{name} quantise", width, 1.5), product]

    def _matmul(
        self,
        name: str,
        inputs: float,
        outputs: float,
        precision: str,
        rows: Count = Count.TOKENS,
        by_rows: bool = False,
        parts: int | None = None,
    ) -> Kernel:
        parts = parts or self.devices
        weights = inputs * outputs / parts
        values = inputs / parts + outputs if by_rows else inputs + outputs / parts
        work = _work(
            (TENSOR, rows, 2 * weights / self._speed(precision)),
            (MEMORY, Count.ONE, _BYTES[precision] * weights),
            (MEMORY, rows, _VALUE * values),
        )
        return Kernel(name, work, inputs * outputs, _BYTES[precision] * weights)

    def _speed(self, precision: str) -> float:
        rates = self.chip.compute
        return (getattr(rates, precision, None) or rates.bf16) / rates.bf16

    def _norm(self, name: str) -> Kernel:
        """A norm, with the residual sum before it."""
        return self._elementwise(name, self.model.hidden, 4)._replace(parameters=self.model.hidden)

    @staticmethod
    def _elementwise(name: str, width: float, sweeps: float) -> Kernel:
        arithmetic = VECTOR, Count.TOKENS, _VECTOR_OPS * width
        return Kernel(name, _work(arithmetic, (MEMORY, Count.TOKENS, _VALUE * width * sweeps)))

    def _all_reduce(self, name: str) -> list[Kernel]:
        sent = 2 * (1 - 1 / self.devices) * _VALUE * self.model.hidden  # around a ring
        work = _work((LINK, Count.TOKENS, sent), (MEMORY, Count.TOKENS, 2 * sent))
        return [Kernel(name, work)] if self.devices > 1 else []
