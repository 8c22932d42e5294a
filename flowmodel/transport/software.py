"""What the communication library adds to a collective."""

import json
from functools import cache, lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from flowmodel.arrays import BoolArray, FloatArray
from flowmodel.encoding import decode
from flowmodel.errors import ScenarioError, check_choice
from flowmodel.fabric.servers.spec import Share
from flowmodel.notes import Note
from flowmodel.spec import Count, InputFile, Positive, Spec, clear_errors
from flowmodel.units import PositiveRate, PositiveSize, Rate, Size, Time

FORMAT = 1
"""The version of the file that ``flowmodel calibrate`` writes."""
LARGEST_FILE = 1_000_000
PROTOCOLS = ("LL", "LL128", "Simple")
_TIMES, _FACTORS, _SHARES, _RATES = (1e-9, 1e-2), (0.02, 50.0), (0.01, 1.0), (1e7, 1e12)
BOUNDS: dict[str, dict[str, tuple[float, float] | None]] = {
    "both": {
        **dict.fromkeys(("launch", "message"), _TIMES),
        **dict.fromkeys(("efficiency", "local_efficiency", "tree_efficiency"), _SHARES),
    },
    "protocols": {
        **dict.fromkeys(("proxy_latency", "nvlink_latency"), _TIMES),
        **dict.fromkeys(("protocol_factor", "chunk_factor"), _FACTORS),
        **dict.fromkeys(("channel_rate", "ll_rate", "libfabric_ll_rate"), _RATES),
        **dict.fromkeys(("send_efficiency", "in_network_efficiency"), _SHARES),
        "protocols": None,
    },
    "ramp": {
        **dict.fromkeys(("step", "local_step"), _TIMES),
        **{"bulk_factor": (1.0, 1e3), "tree_factor": (0.1, 100.0), "bulk_size": (1e3, 1e8)},
        "network_factor": None,  # logs from several servers cannot tell it from bulk_factor
    },
}
"""The keys of each model, with the range within which a fit may move them."""
PARAMETERS = (*(key for keys in BOUNDS.values() for key in keys), "channels_per_nic")
NCCL: dict[str, Any] = {
    "launch": "6.6us",  # that of a ring with LL, in src/graph/tuning.cc
    "efficiency": 0.96,  # src/graph/search.cc gives a 400G NIC a channel of 48 GB/s
    "channel_rate": "22.5GB/s",  # src/graph/connect.cc finds two thread blocks too few above 45 GB/s
    "message": "3us",  # a round figure that suits all-to-alls on two A100 servers
    "send_efficiency": 0.9,  # fitted to the all-to-all and send-recv of two H100 servers
    # These are fitted to the nccl-tests runs in validation/hardware/, by validation/collective_fit.py.
    "proxy_latency": "1.3us",
    "nvlink_latency": "0.89us",
    "protocol_factor": 1.65,
    "chunk_factor": 0.45,
    "ll_rate": "1.2GB/s",
    "libfabric_ll_rate": "0.54GB/s",
    "in_network_efficiency": 0.73,
    "channels_per_nic": 2,  # src/graph/connect.cc copies every channel that its search finds
    "pxn": True,
}
"""The values of ``nccl`` under ``protocols``."""
RELEASED_EFFICIENCY = 0.88
"""That of ``nccl`` in version 0.1.0, whose calibrations leave out the values that they did not fit."""
LIBRARIES: dict[str, dict[str, Any]] = {
    "none": {},
    # The values under ramp. Stored calibrations were fitted around those of nccl, so they must not change.
    "nccl": {
        "launch": "20us",
        "step": "2.7us",
        "local_step": "0.5us",
        "bulk_factor": 7,
        "network_factor": 1.9,
        "tree_factor": 2.7,
        "message": "3us",
        "efficiency": 0.9,
        "tree_efficiency": 0.9,
        "channels_per_nic": 2,
        "pxn": True,
    },
    # Fitted to osu_bw and osu_latency with Open MPI and UCX over the Alaska cluster's InfiniBand.
    "mpi": {
        "step": "0.13us",
        "local_step": "0.13us",
        "bulk_factor": 16,
        "bulk_size": "8KiB",
        "message": "0.13us",
        "efficiency": 0.98,
    },
}


class Software(Spec):
    """The library that runs collectives. ``kind`` or ``path`` gives the values, and other keys override them."""

    open_keys = (*PARAMETERS, "model", "pxn", "fitted_at")

    kind: str = "auto"
    """``nccl``, ``mpi`` or ``none``. ``auto`` is ``nccl`` if the scenario has a ``server``, and else ``none``."""
    path: InputFile | None = None
    """A file that ``flowmodel calibrate`` wrote."""
    model: Literal["protocols", "ramp"] = "ramp"
    """``protocols`` follows NCCL's tuner, channels and chunks, and is the default of ``nccl``. In ``ramp``, a step's
    time rises smoothly with its bytes. Giving one of the keys that only ``ramp`` has selects it."""
    launch: Time = Time("0")
    """Paid once for each collective."""
    protocols: tuple[str, ...] | None = None
    """Those of ``LL``, ``LL128`` and ``Simple`` that a ring or a tree may use, as a list or as ``NCCL_PROTO`` gives
    them. By default they are all that the transport allows."""
    proxy_latency: Time = Time("0")
    """Under ``protocols``, as are the next six: what the CPU's proxy thread adds to each step over the network."""
    nvlink_latency: Time = Time("0")
    """What the GPUs add to each step inside a server."""
    protocol_factor: Positive = 1.0
    """Multiplies the time by which NCCL's own figures make a step of LL128 or Simple longer than one of LL."""
    chunk_factor: Positive = 1.0
    """How many chunks of every channel a chunk waits behind at each hop of a full tree."""
    channel_rate: PositiveRate = Rate(NCCL["channel_rate"])
    """The rate at which one channel's thread block passes data on, on a Hopper GPU. Other GPUs' are in proportion."""
    ll_rate: PositiveRate = Rate(NCCL["ll_rate"])
    """The rate at which the CPU checks and sends a chunk of the LL protocol."""
    libfabric_ll_rate: PositiveRate = Rate(NCCL["libfabric_ll_rate"])
    """Likewise over ``slingshot`` and ``efa``, which NCCL drives through libfabric."""
    step: Time = Time("0")
    """Under ``ramp``, as are the next five: paid for each step over the network, beside the path's delay and the
    transport's latency."""
    local_step: Time = Time("0")
    """Paid for each step inside a server."""
    bulk_factor: Annotated[Positive, Field(ge=1)] = 1.0
    """How many times longer a step takes once it passes on ``bulk_size`` or more."""
    network_factor: Positive = 1.0
    """How many times larger that rise is in a collective that spans servers."""
    tree_factor: Positive = 1.0
    """And how many times larger again in a tree."""
    bulk_size: PositiveSize = Size("512KiB")
    """The largest piece that a rank stores before it forwards."""
    message: Time = Time("0")
    """The least time between two messages from one rank."""
    efficiency: Share = 1.0
    """The share of the time for which the library keeps a NIC busy."""
    local_efficiency: Share = 1.0
    """Likewise for the scale-up links."""
    tree_efficiency: Share = 1.0
    """The part of ``efficiency`` that a tree keeps."""
    send_efficiency: Share = 1.0
    """What stands for ``efficiency`` in sends and all-to-alls. If only ``efficiency`` is given, it is that."""
    in_network_efficiency: Share = 1.0
    """The part of ``efficiency`` that is left when the network's switches reduce (SHARP)."""
    channels_per_nic: Annotated[Count, Field(le=64)] = 1
    """The rings or pairs of trees that a collective runs over each NIC, each a connection of its own."""
    pxn: bool = False
    """Whether NCCL's sends cross the scale-up links to leave on their receivers' rails. ``false`` is
    ``NCCL_PXN_DISABLE=1``."""
    fitted_at: PositiveRate | None = None
    """The network rate per GPU at which these values were fitted. A run at another rate gets a warning."""

    @field_validator("kind")
    @classmethod
    def _known(cls, kind: str) -> str:
        check_choice(kind, ["auto", *LIBRARIES])
        return kind

    @field_validator("protocols", mode="before")
    @classmethod
    def _as_nccl_proto(cls, given: Any) -> Any:
        """A leading ``^`` gives those to leave out."""
        if not isinstance(given, str | list | tuple):
            return given
        text, named = given if isinstance(given, str) else ",".join(map(str, given)), set()
        for name in filter(None, map(str.strip, text.strip().removeprefix("^").split(","))):
            known = next((each for each in PROTOCOLS if each.lower() == name.lower()), name)
            check_choice(known, PROTOCOLS)
            named.add(known)
        if not (kept := [name for name in PROTOCOLS if (name in named) != text.strip().startswith("^")]):
            raise ScenarioError(f"{given!r:.60} leaves no protocol. Allow one of {', '.join(PROTOCOLS)}.")
        return tuple(kept)

    def resolved(self, has_servers: bool) -> "Software":
        """This library with its file and its preset filled in under the keys that were given."""
        given = self.to_data()
        if self.kind == "auto":
            del given["kind"]
        given = {"kind": "nccl" if has_servers else "none", **self._from_file(), **given}
        model = _model_of(given)
        if model == "protocols" and "efficiency" in given:
            given.setdefault("send_efficiency", given["efficiency"])
        own = self.model_validate(given)
        full = _preset(own.kind, model).model_copy(update={key: getattr(own, key) for key in given})
        if full.pxn and full.kind != "nccl":
            message = (
                f"only nccl has PXN, not {full.kind}. Remove this key, or set 'server.forwarding: always'."
            )
            raise ScenarioError(message, "pxn")
        return full

    def fittable(self) -> dict[str, tuple[float, float]]:
        """The keys that a log can tell something about under this model, each with its least and largest value."""
        return {key: bounds for key, bounds in (BOUNDS["both"] | BOUNDS[self.model]).items() if bounds}

    def is_stated(self, key: str) -> bool:
        """Whether the scenario itself gives this key a value of its own, in a resolved library."""
        return self.path is None and getattr(self, key) != getattr(_preset(self.kind, self.model), key)

    def includes_path(self) -> bool:
        """Whether this is a calibration of version 0.1.0. That assumed no delay, so its steps hold the path's."""
        return bool(self._from_file()) and "assumed_delay_s" not in self.stored()

    def stored(self) -> dict[str, Any]:
        assert self.path
        with self.path.open("rb") as file:
            return json.loads(decode(file.read(LARGEST_FILE)) or "")

    def _from_file(self) -> dict[str, Any]:
        if self.path is None:
            return {}
        try:
            data = self.stored()
            version, libraries = data["format"], dict(data["software"])
            kind = next(iter(libraries)) if self.kind == "auto" else self.kind
            values = {**libraries.get(kind, {}), "kind": kind}
        except (ValueError, KeyError, TypeError, RecursionError, StopIteration) as error:
            why = f" (bad JSON: {error})" if isinstance(error, json.JSONDecodeError) else ""
            message = f"{self.path.name} is not a calibration{why}. Give a file that 'flowmodel calibrate --out' wrote."
            raise ScenarioError(message, "path") from None
        if version not in (FORMAT, str(FORMAT)):
            message = (
                f"this flowmodel reads calibrations of format {FORMAT}, not {version!r:.20}. Upgrade it."
            )
            raise ScenarioError(message, "path")
        if kind not in libraries:
            message = (
                f"{self.path.name} has values for {' and '.join(libraries)}, not {kind}. Remove this key."
            )
            raise ScenarioError(message, "kind")
        if len(values) > 1:
            values.setdefault("model", "ramp")  # a file that names no model is older than protocols
            if kind == "nccl" and values["model"] == "ramp" and "assumed_delay_s" not in data:
                values.setdefault("efficiency", RELEASED_EFFICIENCY)
        try:
            with clear_errors():
                checked = self.model_validate(values)
        except ScenarioError as error:
            raise ScenarioError(f"in {self.path.name}, {error}", "path") from None
        return {key: value for key, value in checked.to_data().items() if value != "auto"}

    @property
    def is_free(self) -> bool:
        if self.model == "protocols":
            return False
        times = self.launch + self.step + self.local_step + self.message
        return not times and self.efficiency == self.local_efficiency == self.tree_efficiency == 1

    def slowdown(self, piece: FloatArray, over_network: BoolArray, is_tree: bool) -> FloatArray:
        """How many times its least a step takes that passes on this many bytes."""
        rise = (self.bulk_factor - 1) * self.network_factor**over_network * self.tree_factor**is_tree
        return 1 + rise * np.minimum(piece / self.bulk_size, 1)

    def assumptions(self) -> tuple[Note, ...]:
        return _assumptions(self)


@cache
def _preset(kind: str, model: str) -> Software:
    values = NCCL if model == "protocols" else LIBRARIES[kind]
    return Software.model_validate({"kind": kind, "model": model, **values})


@lru_cache(maxsize=64)
def _assumptions(software: Software) -> tuple[Note, ...]:
    """Every collective states them, so they are worded only once."""
    shown = software.to_data() | (
        {"protocols": " and ".join(software.protocols)} if software.protocols else {}
    )
    values = ", ".join(f"{key} {shown[key]}" for key in software.changed(*PARAMETERS))
    source = software.path.name if software.path else software.kind
    if software.kind == "nccl" and software.model == "ramp":
        source += " (by 'model: ramp', without NCCL's protocols)"
    text = f"Collectives pay the overheads of {source}, counted as latency: {values}."
    advice = f"The overheads of {software.kind} are typical ones. 'flowmodel calibrate' fits those of your cluster."
    is_typical = not software.path and software.kind != "none"
    typical = [Note("typical-overheads", advice, "software", about="software")] * is_typical
    return Note("software-overheads", text, "software", about="method"), *typical


def _model_of(given: dict[str, Any]) -> str:
    """The model that these keys name or need. They must all belong to it."""
    is_tuned = given["kind"] == "nccl" and not given.keys() & BOUNDS["ramp"].keys()
    model: str = given.get("model", "protocols" if is_tuned else "ramp")
    if model == "protocols" and given["kind"] != "nccl":
        raise ScenarioError(f"only nccl has protocols, not {given['kind']}. Remove this key.", "model")
    other = "ramp" if model == "protocols" else "protocols"
    for key in BOUNDS[other]:
        if key in given:
            cause = next(
                (f"'{own}'" for own in ("path", "model", *BOUNDS[model]) if own in given), given["kind"]
            )
            message = f"this key belongs to the model '{other}', but {cause} means '{model}'. Remove one of the two."
            raise ScenarioError(message, key)
    return model
