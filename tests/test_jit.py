from numba.core import caching

from gfbacktest.jit import compile_kernel


def test_a_kernel_compiles_where_no_cache_directory_is_writable(monkeypatch):
    def refuse_directory(locator):
        raise PermissionError

    def add_one(value):
        return value + 1

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse_directory)
    kernel = compile_kernel()(add_one)
    assert kernel(1) == 2
    assert isinstance(kernel._cache, caching.NullCache)
