"""A workspace's stored series. `manifest` must stay importable without pandas, for `data list`."""
