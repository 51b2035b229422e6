"""A coding agent's loop, with a fixed edit where a model would choose one."""

import argparse
from pathlib import Path

from sealbox import Client, Sandbox


def tests_pass(sandbox: Sandbox) -> bool:
    tests = sandbox.start(["python3", "-m", "unittest", "-v"], cwd="shop", timeout=60)
    for piece in tests.logs():
        print(piece, end="")
    end = tests.wait()
    print(f"the tests ended with exit code {end.exit_code}, in receipt {end.receipt.id[:12]}")
    return end.ok


def fix(sandbox: Sandbox) -> None:
    found = sandbox.exec(["grep", "-rl", "--include=*.py", "def total", "shop"])
    path = found.stdout.strip()
    source = sandbox.read(path).decode()
    sandbox.write(path, source.replace("subtotal - percent_off", "subtotal * (1 - percent_off / 100)"))
    print(f"edited {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stay", action="store_true", help="keep the dev server up, and follow its log")
    stay = parser.parse_args().stay

    with Client() as client, client.create_sandbox(state="memory") as sandbox:
        sandbox.upload_dir(Path(__file__).parent / "shop", "shop")
        if not tests_pass(sandbox):
            fix(sandbox)
            if not tests_pass(sandbox):
                raise SystemExit("the edit did not help")

        server = sandbox.start("python3 server.py 3000", cwd="shop")
        sandbox.wait_for_port(3000)
        page = sandbox.fetch(3000, "/")
        print("the dev server answered", page.status_code, page.text)
        print("it is at", sandbox.url(3000))
        for piece in server.logs(follow=stay):
            print(piece, end="")


if __name__ == "__main__":
    main()
