"""Arrays in, numbers out. Nothing here opens a file or imports torch. `__init__.pyi` lists the public names."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
