"""viewlab: train multi-view models on corrupted data, and inspect what they learn.

The public names are listed in `__init__.pyi`. Each is imported on first use, so `import viewlab`
loads neither torch nor pandas.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
