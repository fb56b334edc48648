"""A mapping whose values are computed on first access."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LazyMapping[K, V](Mapping[K, V]):
    """Calls `compute(key)` once for each key that is read, and stores the value in `computed`."""

    def __init__(self, keys: Mapping[K, object] | list[K], compute: Callable[[K], V]) -> None:
        self._keys, self._compute = dict.fromkeys(keys), compute
        self.computed: dict[K, V] = {}

    def __getitem__(self, key: K) -> V:
        if key not in self.computed:
            if key not in self._keys:
                raise KeyError(key)
            self.computed[key] = self._compute(key)
        return self.computed[key]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[K]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
