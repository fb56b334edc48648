"""Walk-forward backtests of Generalized Factor Neural Networks and your own strategies.

The public names are listed in __init__.pyi. Each is imported on first use, so the command line
starts without the heavy libraries.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
