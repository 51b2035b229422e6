# This Python has no pip command of its own, and another on PATH would be another Python's.
active=${VIRTUAL_ENV:+$VIRTUAL_ENV/bin/python}
exec "${active:-$python}" -m pip "$@"
