"""Attention's time and peak memory beside SDPA's kernels and FlexAttention."""

import dataclasses
import functools
import re
from typing import Any

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.attention import flex
from bench.gpu import clocks
from bench.gpu.jobs import Job, Result, Skipped
from bench.gpu.setting import Setting
from g2g.diagnostics import memory, timing
from g2g.diagnostics.alternatives import plain_attention
from g2g.diagnostics.contenders import CONTENDERS, MODES, Contender
from g2g.ops import Segments, backends, relation_attention

TREE_LENGTHS, DENSE_LENGTHS, DOCUMENT = (1024, 128, 32, 4096, 16384), (1024, 4096), 131072
OURS = ("triton", "cuda")
FLASH, FLEX = "SDPA flash", "FlexAttention"
_SDPA_KERNELS = {FLASH: SDPBackend.FLASH_ATTENTION, "SDPA cuDNN": SDPBackend.CUDNN_ATTENTION}
_SDPA = ("SDPA default", *_SDPA_KERNELS)
_SECONDS_A_TIMING = 0.25

_HEADLINES = [  # workload, lengths, contenders
    ("tree", TREE_LENGTHS, (*OURS, *_SDPA)),
    ("sentences", (32, 128), (*OURS, "torch", "SDPA default", "SDPA cuDNN")),  # Flash takes no mask.
    ("dropout", (1024,), (*OURS, "torch", *_SDPA)),
    ("segments", (DOCUMENT,), OURS),
    ("far_edges", (DOCUMENT,), (*OURS, "torch")),
    ("dense", DENSE_LENGTHS, ("triton", FLASH)),
]
_FLEX_CASES = [("dense", DENSE_LENGTHS, (FLEX,)), ("tree", TREE_LENGTHS, (FLEX,))]


def jobs(setting: Setting, cases: list[Any] = _HEADLINES) -> dict[str, Job]:
    return {
        f"{workload} {n} {name}": Job(_measure, setting, workload, n, name)
        for workload, lengths, names in cases
        for n in (lengths[:1] if setting.is_rehearsal else lengths)
        for name in names
    }


def flex_jobs(setting: Setting) -> dict[str, Job]:
    return jobs(setting, _FLEX_CASES[:1] if setting.is_rehearsal else _FLEX_CASES)


def _measure(setting: Setting, workload: str, n: int, name: str, only_compile: bool = False) -> Result:
    contender, case = _contender(setting, name), setting.case(workload, n)
    if reason := contender.why_not(case):
        raise Skipped(reason)
    result: Result = {"workload": workload, "n": n, "batch": case.batch, "contender": name}
    inputs = case.inputs()
    for mode in MODES:
        if (name, mode, case.device) == (FLEX, "training", "cpu"):  # It has no backward there.
            continue
        step = contender.checked_step(mode, inputs)
        step()
        if not only_compile:
            budget = 0 if setting.is_rehearsal else _SECONDS_A_TIMING
            result[mode] = {
                "seconds": timing.median_seconds(step, setting.device, budget),
                **clocks.launch_and_kernel(step, setting)._asdict(),
                "peak_bytes": memory.peak_bytes(step, setting.device),
            }
    return result


def _contender(setting: Setting, name: str) -> Contender:
    if name in backends.NAMES:
        backend = "cpu" if setting.is_rehearsal and name in OURS else name  # The interpreter is slow.
        setting.require(backend)
        return Contender(name, functools.partial(_as_in_a_model, backend=backend))
    if name == FLEX:
        compiler = "eager" if setting.is_rehearsal else "inductor"
        return dataclasses.replace(flex.FLEX, attend=functools.partial(flex.attend, compiler=compiler))
    if name in _SDPA_KERNELS:
        return dataclasses.replace(CONTENDERS["sdpa"], attend=functools.partial(_one_kernel, name))
    return CONTENDERS["sdpa"]


_checked_once = functools.lru_cache(maxsize=1)(Segments)


def _as_in_a_model(segments: Tensor | None = None, **inputs: Any) -> Tensor:
    """There, layers share their segments, so that no call waits for the device."""
    return relation_attention(**inputs, segments=None if segments is None else _checked_once(segments))


def _one_kernel(name: str, **inputs: Any) -> Tensor:
    try:
        with sdpa_kernel(_SDPA_KERNELS[name]):
            return plain_attention(**inputs)
    except RuntimeError as error:
        if re.match("No (available kernel|viable backend)", str(error)):
            raise Skipped(f"{name} does not take this call here") from None
        raise
