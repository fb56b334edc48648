"""The batched matrix product used by every layer."""

import threading

import torch
from torch import Tensor

# torch's default CPU library, MKL, leaves AVX-512 unused on AMD processors, where oneDNN is faster.
# Allowing bfloat16 is the one public switch that sends a float32 product to oneDNN, and without
# AMX units oneDNN still computes it in float32. The switch is restored after each product.
_CPU_CAPABILITIES = torch.cpu.get_capabilities()
_ONEDNN_IS_FASTER = bool(
    "AMD" in _CPU_CAPABILITIES.get("cpu_name", "")
    and _CPU_CAPABILITIES.get("avx512_f")
    and not _CPU_CAPABILITIES.get("amx_tile")
)
_MIN_ONEDNN_MULTIPLICATIONS = (
    1_000_000  # multiplications; oneDNN spends about 12 microseconds on each call
)
_MATMUL_SETTINGS = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
_SETTINGS_LOCK = threading.Lock()  # otherwise one thread could restore the value that another set


def multiply_batches(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, computed by the library that is faster for these shapes."""
    if right.stride(0) == 0 and len(right) > 1:  # the input is shared: use a single product
        out = multiply_batches(left.flatten(0, 1)[None], right[:1]).view(*left.shape[:2], -1)
        return out if bias is None else out.add_(bias)
    if not left.is_cpu and 1 in (*left.shape[1:], right.shape[2]):
        # On a GPU, torch compiles a Triton kernel for a product of inner size 1, which needs a C
        # compiler. A product with any dimension of 1 has that inner size, or its gradient does.
        out = (left[..., None] * right[:, None]).sum(2)
        return out if bias is None else out + bias
    if (
        not left.is_cpu
        or not _ONEDNN_IS_FASTER
        or left.numel() * right.shape[2] < _MIN_ONEDNN_MULTIPLICATIONS
    ):
        return torch.bmm(left, right) if bias is None else torch.baddbmm(bias, left, right)
    with _SETTINGS_LOCK:
        previous, _MATMUL_SETTINGS.fp32_precision = _MATMUL_SETTINGS.fp32_precision, "bf16"
        try:
            out = torch.bmm(left, right)
        finally:
            _MATMUL_SETTINGS.fp32_precision = previous
    return out if bias is None else out.add_(bias)
