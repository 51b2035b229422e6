"""Reads back what a Matplotlib figure shows, so that a client can draw it in its own way.

Every chart has a type, a title and elements. What is absent is None.

    type             each element                                               besides
    line, scatter    label, points                                              labels, units, scales and ticks
    bar              label, group, value                                        labels and units
    box_and_whisker  label, min, first_quartile, median, third_quartile, max,   labels and units
                     outliers
    pie              label, angle, radius
    superchart       a chart for each of several axes
    unknown

Bars and boxes are described as if upright: x has the categories, and y the values.
"""

import bisect
import itertools
import re
import sys
from collections.abc import Callable
from typing import Any

Chart = dict[str, Any]

CHART_TYPE = "application/vnd.sealbox.chart+json"  # As in internal/guest/call.go.
MAX_POINTS = 50_000  # In a figure. One with more is of an unknown type.
UNIT = re.compile(r"\(([^()]+)\)|\[([^\[\]]+)\]")
X, Y = 0, 1


def forms_of(figure: Any) -> dict[str, Any]:
    try:
        chart = describe(figure)
    except Exception:
        chart = None  # Its picture is still shown.
    return {CHART_TYPE: chart} if chart else {}


def describe(figure: Any) -> Chart | None:
    """The figure must have been drawn, which settles its ticks."""
    plots = [axes for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if not plots:
        return None
    if sum(map(count_points, plots)) > MAX_POINTS:
        return {"type": "unknown", "title": title or title_of(plots[0]), "elements": []}
    if len(plots) > 1:
        return {"type": "superchart", "title": title, "elements": list(map(describe_axes, plots))}
    chart = describe_axes(plots[0])
    return chart | {"title": chart["title"] or title}


def count_points(axes: Any) -> int:
    lines = sum(len(line.get_xydata()) for line in axes.lines)
    return lines + sum(len(each.get_offsets()) for each in axes.collections) + len(axes.patches)


def title_of(axes: Any) -> str | None:
    return next(filter(None, map(axes.get_title, ("center", "left", "right"))), None)


def describe_axes(axes: Any) -> Chart:
    # Bars and boxes come before lines, as they are partly drawn with those. Polar and 3D axes have no x and y.
    readers = (pie, bars, boxes, lines, scatter) if axes.name == "rectilinear" else ()
    chart = next(filter(None, (read(axes) for read in readers)), {"type": "unknown", "elements": []})
    return chart | {"title": title_of(axes)}


def pie(axes: Any) -> Chart | None:
    from matplotlib.patches import Wedge

    # Matplotlib may have worked the angles out in single precision.
    slices = [
        {"label": wedge.get_label(), "angle": round(abs(float(wedge.theta2 - wedge.theta1)), 4), "radius": wedge.r}
        for wedge in axes.patches
        if isinstance(wedge, Wedge)
    ]
    return {"type": "pie", "elements": slices} if slices else None


def bars(axes: Any) -> Chart | None:
    from matplotlib.container import BarContainer

    groups = [group for group in axes.containers if isinstance(group, BarContainer) and len(group)]
    if not groups:
        return None
    along = Y if groups[0].orientation == "horizontal" else X
    name_at = category_reader(axes, along)
    elements = []
    for number, group in enumerate(groups):
        for bar in group:
            place = bar.get_xy()[along] + (bar.get_width(), bar.get_height())[along] / 2
            value = float((bar.get_height(), bar.get_width())[along])
            elements.append({"label": name_at(place), "group": label_of(group, f"Group {number}"), "value": value})
    return {"type": "bar", "elements": elements} | axis_labels(axes, along)


def boxes(axes: Any) -> Chart | None:
    """A box plot leaves only lines. Each box has its two whiskers first, and then its caps, median and outliers."""
    drawn = [(line.get_xydata().tolist(), line.get_linestyle() != "None") for line in axes.lines]
    for along in (X, Y):
        starts = [at for at in range(len(drawn) - 2) if are_whiskers(drawn[at][0], drawn[at + 1][0], along)]
        parts = (drawn[start:end] for start, end in itertools.pairwise([*starts, None]))
        if found := [box for part in parts if (box := read_box(part, along))]:
            name_at = category_reader(axes, along)
            elements = [{"label": name_at(place), **box} for place, box in found]
            return {"type": "box_and_whisker", "elements": elements} | axis_labels(axes, along)
    return None


def are_whiskers(lower: list[list[float]], upper: list[list[float]], along: int) -> bool:
    if len(lower) != 2 or len(upper) != 2 or len({point[along] for point in lower + upper}) != 1:
        return False
    return lower[1][1 - along] <= lower[0][1 - along] <= upper[0][1 - along] <= upper[1][1 - along]


def read_box(drawn: list[tuple[list[list[float]], bool]], along: int) -> tuple[float, Chart] | None:
    across, ((lower, _), (upper, _), *rest) = 1 - along, drawn
    place, (first, least), (third, most) = lower[0][along], *([point[across] for point in w] for w in (lower, upper))
    crossbars = [
        points[0][across]
        for points, joined in rest
        if joined and len(points) == 2 and points[0][across] == points[1][across]
        if points[0][along] < place < points[1][along]
    ]
    if len(crossbars) > 2 and crossbars[:2] == [least, most]:
        del crossbars[:2]  # The caps.
    if not crossbars or not first <= crossbars[0] <= third:
        return None
    marks = [points for points, joined in rest if not joined and all(point[along] == place for point in points)]
    outliers = [point[across] for point in (marks[-1] if marks else ()) if not least <= point[across] <= most]
    return place, {
        "min": least,
        "first_quartile": first,
        "median": crossbars[0],
        "third_quartile": third,
        "max": most,
        "outliers": outliers,
    }


def lines(axes: Any) -> Chart | None:
    # A rule from axhline is placed by the axes, and holds no data. Error bars have lines for their caps.
    caps = {cap for each in axes.containers for cap in getattr(each, "lines", ((), ()))[1]}
    series = [line for line in axes.lines if line.get_transform() == axes.transData and line not in caps]
    return point_chart(axes, "line", "Line", [(line, line.get_xydata()) for line in series])


def scatter(axes: Any) -> Chart | None:
    from matplotlib.collections import PathCollection

    series = [each for each in axes.collections if isinstance(each, PathCollection)]
    return point_chart(axes, "scatter", "Series", [(each, each.get_offsets()) for each in series])


def point_chart(axes: Any, kind: str, noun: str, series: list[tuple[Any, Any]]) -> Chart | None:
    (x_scale, x_value), (y_scale, y_value) = scale_of(axes.xaxis), scale_of(axes.yaxis)
    # Legends leave series without points.
    elements = [
        {"label": label_of(artist, f"{noun} {number}"), "points": [[x_value(x), y_value(y)] for x, y in xy.tolist()]}
        for number, (artist, xy) in enumerate(each for each in series if len(each[1]))
    ]
    chart = axis_labels(axes, X) | {"type": kind, "elements": elements, "x_scale": x_scale, "y_scale": y_scale}
    for name, axis, value in (("x", axes.xaxis, x_value), ("y", axes.yaxis, y_value)):
        places, texts = ticks_of(axis)
        chart[f"{name}_ticks"], chart[f"{name}_tick_labels"] = list(map(value, places)), texts
    return chart if elements else None


def scale_of(axis: Any) -> tuple[str, Callable[[Any], object]]:
    """Return an axis's scale, and what turns a place on it back into the code's own value."""
    converter = type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__
    frequency = getattr(axis.axes, "freq", None)  # pandas counts time in periods.

    def if_known(convert: Callable[[float], object]) -> Callable[[Any], object]:
        return lambda place: None if place is None or place != place else convert(place)

    if "Period" in converter and frequency is not None:
        period = sys.modules["pandas"].Period
        return "datetime", if_known(lambda at: f"{period(ordinal=int(at), freq=frequency).start_time.isoformat()}Z")
    if "Date" in converter:
        from matplotlib.dates import num2date

        return "datetime", if_known(lambda at: num2date(at, "UTC").isoformat().replace("+00:00", "Z"))
    if "Category" in converter:
        names = {place: name for name, place in axis.units._mapping.items()}
        return "categorical", if_known(lambda at: names.get(at, at))
    return axis.get_scale(), if_known(float)


def ticks_of(axis: Any) -> tuple[list[float], list[str]]:
    places = [float(place) for place in axis.get_majorticklocs()]
    return places, [str(text) for text in axis.get_major_formatter().format_ticks(places)]


def category_reader(axes: Any, along: int) -> Callable[[float], str]:
    """Return what names a bar or a box by its place: the nearest tick if those are names, and else its value."""
    from matplotlib.ticker import FixedLocator

    axis = (axes.xaxis, axes.yaxis)[along]
    (scale, value), ticks = scale_of(axis), dict(zip(*ticks_of(axis), strict=True))
    named = scale == "categorical" or isinstance(axis.get_major_locator(), FixedLocator)
    places = sorted(ticks) if named else []

    def name_at(place: float) -> str:
        # The bars of a group stand beside their tick. One that is further off has had its tick left out.
        at = bisect.bisect(places, place)
        if near := [tick for tick in places[max(at - 1, 0) : at + 1] if abs(tick - place) < 0.5]:
            return ticks[min(near, key=lambda tick: abs(tick - place))]
        return str(value(place)) if scale == "datetime" else f"{place:.12g}"

    return name_at


def axis_labels(axes: Any, along: int) -> Chart:
    labels: Chart = {}
    texts = axes.get_xlabel(), axes.get_ylabel()
    for name, text in (("x", texts[along]), ("y", texts[1 - along])):
        units = UNIT.findall(text)
        labels[f"{name}_label"], labels[f"{name}_unit"] = text or None, "".join(units[-1]) if units else None
    return labels


def label_of(artist: Any, otherwise: str) -> str:
    """Matplotlib gives what has no label one that starts with an underscore."""
    label = str(artist.get_label() or "")
    return label if label and not label.startswith("_") else otherwise
