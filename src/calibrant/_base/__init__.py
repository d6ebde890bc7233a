"""What every part shares: errors, wording, paths, progress and type aliases. Nothing here loads Numba."""
