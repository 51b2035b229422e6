"""The usual first steps with each library. Running them in the zygote does their lazy work once."""

import io

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TABLE = "day,name,count,price\n2024-01-01,a,1,2.5\n2024-01-02,b,2,\n"


def exercise_numpy(numpy: "Any") -> None:
    grid = numpy.arange(6.0).reshape(2, 3)
    repr((grid @ grid.T, grid.sum(), grid.mean(axis=0), numpy.array([1, 2]), numpy.random.default_rng(0).random()))


def sum_a_column(pandas: "Any") -> None:
    str((pandas.DataFrame({"a": [1, 2]})["a"].sum(), pandas.Series([1.5, 2]).sum()))


def exercise_pandas(pandas: "Any") -> None:
    # The interpreter specializes code that has run a few times, which in a guest would copy its pages.
    for _ in range(10):
        sum_a_column(pandas)
        table = pandas.read_csv(io.StringIO(TABLE))
        str((table["count"].sum(), table["price"].mean(), pandas.DataFrame({"a": range(3)}).a.sum()))
    repr((table, table.describe(), table.groupby("name")["price"].sum(), table.merge(table, on="name").dtypes))
    repr((pandas.to_datetime(table["day"]), table.to_csv(), table.to_json(), table._repr_html_()))


def exercise_pyplot(pyplot: "Any") -> None:
    figure, axes = pyplot.subplots()
    axes.plot([1, 2], label="a")
    axes.legend()
    figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")
    pyplot.close(figure)


EXERCISES = {"numpy": exercise_numpy, "pandas": exercise_pandas, "matplotlib.pyplot": exercise_pyplot}
