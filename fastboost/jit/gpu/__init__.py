"""The compile and launch policy for a GPU. Importing it needs the `cuda` extra.

Numba compiles the kernels, and CuPy owns the GPU's memory. Under NUMBA_ENABLE_CUDASIM=1,
Numba's simulator runs the same kernels, and NumPy stands in for CuPy.
"""
