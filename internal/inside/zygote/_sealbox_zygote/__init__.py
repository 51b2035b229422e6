"""The trusted Python in a box: the zygote, init, and the steps that confine a guest.

It uses two functions of the untrusted runner: runner.warm before any guest
exists, and runner.serve once a guest is confined.
"""
