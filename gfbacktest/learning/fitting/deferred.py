"""An estimator that is built only when it must be fitted."""

import pkgutil
from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True)
class DeferredEstimator:
    """Describes `factory(**params)`, so that a fully cached run imports no torch or scikit-learn.

    Attributes:
        factory: A class or function of this package, as "module:name".
        params: Its keyword arguments.
        uses_gpu: Whether the estimator can train on a GPU.
    """

    factory: str
    params: dict[str, Any] = field(default_factory=dict)
    uses_gpu: bool = False

    def get_params(self) -> dict[str, Any]:
        return self.params

    def with_params(self, **params: Any) -> Self:
        return replace(self, params=self.params | params)


def build_estimator(estimator: Any) -> Any:
    """Build a `DeferredEstimator`; return any other estimator unchanged."""
    if isinstance(estimator, DeferredEstimator):
        return pkgutil.resolve_name(estimator.factory)(**estimator.params)
    return estimator
