"""Compiles a JAX function of one lane to a kernel that runs one thread per lane.

    jaxpr -> ir -> contraction -> generator -> source -> cuda or host

`mapping.map_threads` is the entry point. On a CPU, `simd.map_simd` runs several lanes in a thread.
"""
