"""The CUDA and HIP modes, which both run through CuPy. Compiling for them needs neither CuPy nor a GPU."""
