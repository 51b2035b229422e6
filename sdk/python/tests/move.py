"""Moves folders for test/cli/folders_linux_test.go: `move.py sync|async [upload|download SANDBOX LOCAL]...`."""

import asyncio
import inspect
import sys
from pathlib import Path

import sealbox


async def main(client: sealbox.Client | sealbox.AsyncClient, words: list[str]) -> None:
    for verb, sandbox, local in zip(words[::3], words[1::3], words[2::3], strict=True):
        try:
            answer = getattr(client.sandbox(sandbox), f"{verb}_dir")(Path(local), "/tmp/a b")
            if inspect.isawaitable(answer):
                answer = await answer
            print("ok", *(answer["skipped"] if answer else []))
        except (sealbox.SealboxError, OSError) as error:
            print(type(error).__name__, error)


asyncio.run(main(sealbox.AsyncClient() if sys.argv[1] == "async" else sealbox.Client(), sys.argv[2:]))
