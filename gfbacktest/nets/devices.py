"""GPU availability check."""

import warnings

import torch

from gfbacktest.errors import describe_exception


def diagnose_gpu() -> str | None:
    """Return the reason why networks cannot train on a GPU, or None if they can.

    PyTorch reports a GPU as available even if the build does not support it, so this runs the
    operations that training needs.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the return value reports driver problems
        if not torch.cuda.is_available():
            return "PyTorch finds no GPU here"
        try:
            rows = torch.ones(1, 2, 3, device="cuda")
            torch.linalg.eigh(torch.bmm(rows, rows.mT)).eigenvalues.sum().item()
        except Exception as error:
            return f"PyTorch finds a GPU but cannot compute on it ({describe_exception(error)})"
    return None
