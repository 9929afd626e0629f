"""The keys of a workload, and which of them go together."""

from typing import Annotated, Literal, Self

from pydantic import Field, InstanceOf, model_validator

from pdn.base.errors import InputError
from pdn.base.spec import FilePath, Fraction, Seconds, Spec, Watts, needs_unit, reads
from pdn.formats.requests import MAX_TOKENS
from pdn.inference.accelerator import Accelerator
from pdn.inference.kernels.shard import Deployment
from pdn.inference.layers import CachePrecision, Precision
from pdn.inference.model import Model
from pdn.inference.plain import Duty, Plain, Rate
from pdn.inference.recording import Recording
from pdn.inference.routing import TYPICAL_SPREAD
from pdn.inference.samples import SHORTEST_EDGE
from pdn.inference.serving import MAX_PASSES
from pdn.inference.waveform import Waveform
from pdn.load.program import Burst

Positive = Annotated[Seconds, Field(gt=0)]
Brief = Annotated[Seconds, needs_unit(0.1, "s", "ns")]
Edge = Annotated[Brief, Field(ge=SHORTEST_EDGE)]
Batch = Annotated[int, Field(ge=1, le=2**16)]
Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS)]
MAX_SPREAD = 0.9  # of jitter, and of variation
Spread = Annotated[Fraction, Field(le=MAX_SPREAD)]

LEAST_MATRIX_ACTIVITY = 0.05

# Keys that only some sources read. Elsewhere they would change nothing, so they are refused.
_SERVING = "requests", "arrival_rate", "max_batch", "chunk_tokens", "role", "speculation"
_NEEDS = {
    ("model",): (*Deployment._fields, "batch", "prompt_tokens", "matrix_activity", *_SERVING),
    ("model", "plain"): ("output_tokens", "token_delay", "burst"),
}


class Bursts(Spec):
    """Periodic bursts of tiles inside each matrix kernel, which keep its mean current."""

    rate: Rate
    duty: Duty = 0.5
    depth: Fraction  # the swing, as a fraction of the kernel's current
    edge_time: Edge

    @model_validator(mode="after")
    def _edges_fit(self) -> Self:
        if self.edge_time > min(self.duty, 1 - self.duty) / self.rate * (1 + 1e-12):
            raise InputError("edge_time is longer than a burst or its rest; shorten it")
        return self

    @property
    def burst(self) -> Burst:
        return Burst(1 / self.rate, self.duty, self.depth, self.edge_time)


class Speculation(Spec):
    """A small model guesses tokens, and the large one checks them in one pass."""

    draft: Model | None = None  # by default, the model's own multi-token prediction modules
    tokens: int | None = Field(None, ge=1, le=32)  # by default 4, or one for each module
    acceptance: Fraction = 0.7  # the chance that each guess is kept


class WorkloadSettings(Spec):
    """What the chip runs. docs/workloads.md describes each key."""

    name: str = "workload"
    model: Model | None = None
    accelerator: Accelerator | None = None
    tensor_parallel: int = Field(1, ge=1, le=4096)
    expert_parallel: int = Field(1, ge=1, le=4096)
    expert_exchange: Literal["all-to-all", "all-reduce"] = "all-to-all"
    routing_spread: Annotated[float, Field(ge=0, le=10), reads("")] = TYPICAL_SPREAD
    precision: Precision | None = None
    kv_precision: CachePrecision | None = None
    batch: Batch = 1
    prompt_tokens: Tokens = 1024
    output_tokens: int = Field(128, ge=1, le=MAX_PASSES)

    requests: FilePath | None = None
    arrival_rate: Rate | None = None
    max_batch: Batch = 256
    chunk_tokens: Tokens | None = None
    role: Literal["both", "prefill", "decode"] = "both"
    duration: Positive | None = None
    repeats: int = Field(1, ge=1, le=100_000)
    idle_time: Positive = 1e-3

    edge_time: Edge | None = None
    skew: Brief = 0.0
    jitter: Spread = 0.0
    variation: Spread = 0.0
    seed: int = Field(0, ge=0, lt=2**43)
    power_floor: Watts = 0.0
    token_delay: Seconds = 0.0
    matrix_activity: Annotated[Fraction, Field(ge=LEAST_MATRIX_ACTIVITY)] = 1.0

    speculation: Speculation | None = None
    burst: Bursts | None = None
    plain: Plain | None = None
    recording: Recording | None = None
    given: InstanceOf[Waveform] | None = Field(None, exclude=True, repr=False)  # built in Python

    @property
    def deployment(self) -> Deployment:
        """How the model is laid out on devices."""
        return Deployment(*(getattr(self, key) for key in Deployment._fields))

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        sources = [key for key in ("model", "plain", "recording", "given") if getattr(self, key)]
        if len(sources) != 1:
            raise InputError("give exactly one of model, [plain] and [recording]")
        for readers, keys in _NEEDS.items():
            for key in () if sources[0] in readers else keys:
                if getattr(self, key) != WorkloadSettings.model_fields[key].default:
                    raise InputError(f"{key}: applies only with {' or '.join(readers)}; remove it")
        if self.model and not self.accelerator:
            raise InputError(f"accelerator: missing; use one of {', '.join(Accelerator.presets())}")
        if (self.model or self.plain) and self.edge_time is None:
            raise InputError(
                'edge_time: missing, and it can decide the verdict; state it, as in "200 ns"'
            )
        if self.arrival_rate and not (self.requests or self.duration):
            raise InputError("arrival_rate: needs a duration for requests to arrive in; add one")
        if self.accelerator and self.power_floor > self.accelerator.power_limit:
            raise InputError("power_floor: is above the accelerator's power_limit; lower it")
        return self

    @model_validator(mode="after")
    def _suits_the_model(self) -> Self:
        if not self.model:
            return self
        if self.speculation and not (self.speculation.draft or self.model.mtp_modules):
            raise InputError(
                f"speculation.draft: missing, and {self.model.name} has no multi-token prediction "
                "modules of its own; name a small model"
            )
        experts, tensor = self.expert_parallel, self.tensor_parallel
        if experts > 1 and not any(layer.experts for layer in self.model.sequence()):
            raise InputError(f"expert_parallel: {self.model.name} has no experts; set it to 1")
        if max(experts, tensor) % min(experts, tensor):
            raise InputError(
                f"expert_parallel: is {experts} and tensor_parallel is {tensor}; "
                "make one a multiple of the other"
            )
        if self.expert_exchange == "all-reduce" and experts > tensor:
            raise InputError(
                "expert_exchange: an all-reduce needs every token on every device; "
                f'use "all-to-all", or set tensor_parallel to {experts}'
            )
        return self
