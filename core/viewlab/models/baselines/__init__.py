"""The baselines that DUA-Nets and PDMF are compared with.

The classes are listed in `__init__.pyi` and imported on first use, so importing `settings` loads no
torch. DCCA and DCCAE require the `deep` extra, and are imported from `deep_cca`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
