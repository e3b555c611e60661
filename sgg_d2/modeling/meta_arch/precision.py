"""The number format that inference runs in."""

import contextlib

import torch

from ...errors import InputError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_precision(precision: str, device: torch.device) -> str:
    """What "auto" means on `device`. A CPU that only emulates bf16 runs it far slower than fp32."""
    if precision not in ("auto", *_DTYPES):
        raise InputError(f"TEST.PRECISION must be auto, {', '.join(_DTYPES)}, not {precision!r}")
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # oneDNN has the kernels, and ONEDNN_MAX_CPU_ISA can turn them off.
    is_fast = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return "bf16" if device.type == "cpu" and is_fast else "fp32"


def inference_precision(precision: str, device: torch.device) -> contextlib.AbstractContextManager[None]:
    """fp32 leaves any autocast of the caller's in force."""
    dtype = _DTYPES[resolve_precision(precision, device)]
    return contextlib.nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
