"""Numba loops over rows. They hold no policy, raise nothing and release the GIL."""

import os

from calibrant._base.errors import InputError

if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):  # Vector instructions have no form in plain Python.
    raise InputError("Calibrant's loops run only when Numba compiles them", "Unset NUMBA_DISABLE_JIT.")
