import unittest
from typing import Any

from e2b_code_interpreter import Sandbox

SAMPLES = "[[1, 2, 3, 4, 5], [10, 11, 12, 13, 40]]"
FIRST_BOX = {"min": 1, "first_quartile": 2, "median": 3, "third_quartile": 4, "max": 5, "outliers": []}
SECOND_BOX = {"min": 10, "first_quartile": 11, "median": 12, "third_quartile": 13, "max": 13, "outliers": [40]}


class Charts(unittest.TestCase):
    sandbox: Sandbox

    @classmethod
    def setUpClass(cls) -> None:
        cls.sandbox = Sandbox.create()
        cls.addClassCleanup(cls.sandbox.kill)
        cls.sandbox.run_code("import datetime, matplotlib.pyplot as plt, pandas as pd\nplt.rcParams['figure.dpi'] = 20")

    def chart(self, code: str, **expected: object) -> Any:
        """Check some members of a figure's chart, which the client must have understood."""
        run = self.sandbox.run_code(f"{code}\nplt.show()")
        self.assertIsNone(run.error)
        (figure,) = run.results
        chart = figure.chart.to_dict()
        self.assertEqual({name: chart[name] for name in expected}, expected)
        return chart

    def test_lines(self) -> None:
        chart = self.chart(
            "plt.plot([1, 2, 3], [10, float('nan'), 1000], label='a'); plt.errorbar([1], [5], 1, capsize=2)\n"
            "plt.axhline(7); plt.yscale('log'); plt.title('T'); plt.xlabel('Mass (dry) [kg]')",
            type="line", title="T", x_unit="kg", y_label=None, x_scale="linear", y_scale="log",
            elements=[
                {"label": "a", "points": [[1, 10], [2, None], [3, 1000]]}, {"label": "Line 1", "points": [[1, 5]]},
            ],
        )
        self.assertEqual(len(chart["y_ticks"]), len(chart["y_tick_labels"]))
        self.assertIn(100, chart["y_ticks"])

    def test_dates_and_categories(self) -> None:
        points = [["2020-02-01T00:00:00Z", "low"], ["2020-02-03T00:00:00Z", "high"]]
        self.chart(
            "plt.plot([datetime.date(2020, 2, 1), datetime.date(2020, 2, 3)], ['low', 'high'], label='a')",
            x_scale="datetime", y_scale="categorical", y_tick_labels=["low", "high"],
            elements=[{"label": "a", "points": points}],
        )
        chart = self.chart("pd.Series([4, 5, 6], pd.date_range('2020-02-01', periods=3)).plot()", x_scale="datetime")
        self.assertEqual(chart["elements"][0]["points"][2], ["2020-02-03T00:00:00Z", 6])

    def test_scatter(self) -> None:
        code = "plt.scatter([1, 2], [3, 4], c=[0, 1], label='s'); plt.colorbar()"
        self.chart(code, type="scatter", title=None, elements=[{"label": "s", "points": [[1, 3], [2, 4]]}])

    def test_bars(self) -> None:
        def bars(code: str, **expected: object) -> list[tuple[str, str, float]]:
            elements = self.chart(code, type="bar", **expected)["elements"]
            return [(bar["label"], bar["group"], bar["value"]) for bar in elements]

        table = "pd.DataFrame({'p': [1, 2], 'q': [3, -4]}, ['a', 'b'])"
        want = [("a", "p", 1), ("b", "p", 2), ("a", "q", 3), ("b", "q", -4)]
        self.assertEqual(bars(f"{table}.plot.bar(yerr=1)"), want)
        self.assertEqual(bars(f"{table}.plot.barh(stacked=True); plt.xlabel('n')", y_label="n", x_label=None), want)
        self.assertEqual(bars("plt.bar([2019, 2024], [5, 5])"), [("2019", "Group 0", 5), ("2024", "Group 0", 5)])

    def test_boxes(self) -> None:
        elements = [{"label": "1", **FIRST_BOX}, {"label": "2", **SECOND_BOX}]
        sideways = "orientation='horizontal', showcaps=False"
        for options in ("", "patch_artist=True, showmeans=True", sideways, "notch=True"):
            with self.subTest(options):
                self.chart(f"plt.boxplot({SAMPLES}, {options})", type="box_and_whisker", elements=elements)

    def test_pie(self) -> None:
        elements = [{"label": "a", "angle": 252, "radius": 1}, {"label": "b", "angle": 108, "radius": 1}]
        self.chart("plt.pie([7, 3], labels=['a', 'b'], startangle=90, shadow=True)", type="pie", elements=elements)

    def test_several_axes_and_what_is_not_read(self) -> None:
        code = "f, (a, b) = plt.subplots(2); f.suptitle('All'); a.plot([1]); b.imshow([[1]]); b.set_title('B')"
        first, second = self.chart(code, type="superchart", title="All")["elements"]
        self.assertEqual((first["type"], second), ("line", {"type": "unknown", "title": "B", "elements": []}))
        self.chart("plt.plot(range(50_001))", type="unknown", elements=[])
