"""Numba loops over rows. They hold no policy, raise nothing and release the GIL."""
