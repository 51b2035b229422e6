"""Runs code that calls a tool, through each server that is named, and prints what came of it."""

import sys

import sealbox

for url in sys.argv[1:]:
    try:
        print(sealbox.Client(url).run("print(echo(text='asked'))", tools={"echo": lambda text: "given"}).stdout, end="")
    except sealbox.SealboxError as error:
        print(type(error).__name__)
