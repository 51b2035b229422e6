"""The Python that runs inside a box: the zygote, init, and the guest's runner."""
