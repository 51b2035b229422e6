"""Explores a CSV over several calls, as a data-analysis agent would, and saves a chart and a workbook."""

import argparse
import base64
import sys
from pathlib import Path

from sealbox import Client, Result, Sandbox

LOAD = """
import pandas as pd
sales = pd.read_csv("sales.csv", parse_dates=["date"])
sales["revenue"] = sales.units * sales.unit_price
sales.head(3)
"""

SUMMARIZE = """
monthly = sales.pivot_table("revenue", index="date", columns="region", aggfunc="sum")
monthly.sum().sort_values(ascending=False)
"""

# An agent's mistake: nothing in the loop brings it nearer its end.
NEVER_ENDS = """
forecast = monthly.iloc[-1].sum()
while forecast < 1e9:
    forecast * 1.05
"""

CHART = """
axes = monthly.plot(title="Monthly revenue by region", xlabel="", ylabel="Revenue", ylim=0, figsize=(8, 4.5))
axes.yaxis.set_major_formatter("{x:,.0f}")
axes.grid(axis="y", alpha=0.3)
axes.legend(title=None, frameon=False, ncols=3, loc="lower center");
"""

EXPORT = """
with pd.ExcelWriter("report.xlsx") as workbook:
    monthly.to_excel(workbook, sheet_name="Monthly")
    sales.groupby("product")[["units", "revenue"]].sum().to_excel(workbook, sheet_name="Products")
"""


def ask(sandbox: Sandbox, code: str) -> Result:
    """Run a cell that must succeed, and print its value."""
    result = sandbox.run(code)
    if not result.ok:
        sys.exit(result.error.traceback if result.error else f"the call ended as {result.status}")
    if result.text:
        print(result.text, end="\n\n")
    return result


def save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    print("saved", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path, default=Path(__file__).with_name("sales.csv"))
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    if not options.csv.is_file():
        parser.error(f"{options.csv} is not a file")

    with Client() as client, client.create_sandbox(state="memory", rollback=True) as sandbox:
        sandbox.write("sales.csv", options.csv.read_bytes())
        ask(sandbox, LOAD)
        ask(sandbox, SUMMARIZE)

        stuck = sandbox.run(NEVER_ENDS, timeout=1)
        print(f"the forecast ended as {stuck.status}; variables lost: {stuck.state_lost}")

        (figure,) = ask(sandbox, CHART).displays
        save(options.out / "revenue.png", base64.b64decode(str(figure["image/png"])))
        (workbook,) = ask(sandbox, EXPORT).files
        save(options.out / "report.xlsx", workbook.content or sandbox.read(workbook.path))


if __name__ == "__main__":
    main()
