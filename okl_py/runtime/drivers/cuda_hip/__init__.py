"""The CUDA and HIP modes, which both run through CuPy. Compiling for CUDA needs neither CuPy nor a GPU."""
