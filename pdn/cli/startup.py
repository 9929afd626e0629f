"""A shorter start, by means that only a program may choose for its whole process."""

import sys
from importlib import util


def defer_numpy_extras() -> None:
    """SciPy imports every name in NumPy. Let the slow ones wait until they are used."""
    import numpy

    for name in ("f2py", "polynomial", "testing"):
        spec = util.find_spec(f"numpy.{name}")
        if spec and spec.loader and spec.name not in sys.modules:
            spec.loader = util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)
