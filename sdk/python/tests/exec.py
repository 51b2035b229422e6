"""Takes sync or async, a sandbox and servers. Through each it runs two commands, and prints their output or failure."""

import asyncio
import sys

import httpx
import sealbox
from test_processes import done


async def main(kind, sandbox, *urls):
    client, http = (sealbox.Client, httpx.Client()) if kind == "sync" else (sealbox.AsyncClient, httpx.AsyncClient())
    for url in urls:
        for command, stdin in ((["sh", "-c", "printf given; printf err >&2"], ""), ("cat; printf err >&2", "given")):
            try:
                result = await done(client(url, http=http).sandbox(sandbox).exec(command, stdin=stdin, timeout=20))
                print(result.stdout, result.stderr)
            except sealbox.SealboxError as error:
                print(type(error).__name__)


asyncio.run(main(*sys.argv[1:]))
