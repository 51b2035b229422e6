"""The runner, which runs a call in a confined guest. It is not trusted. runner.py is where it begins."""
