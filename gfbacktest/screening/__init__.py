"""The factor screen: how well each of many features ranks assets, before any strategy exists."""

SCREEN_OPTIONS = (
    *("target", "members", "lag", "start", "end", "cost_bps"),
    *("base_currency", "audit", "no_cache", "out"),
)
