"""Matplotlib: each figure becomes a display, once, when it is shown or when the call ends."""

import functools
import io
import sys

from . import errors, execute, report, streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Families with CJK glyphs, best first, by how their names begin. The first that is installed of each row is used.
CJK_FAMILIES = (
    ("Noto Sans CJK SC", "Noto Sans CJK", "Noto Sans SC", "Source Han Sans", "WenQuanYi", "Microsoft YaHei", "SimHei"),
    ("Droid Sans Fallback", "AR PL", "Noto Serif CJK", "Noto Sans TC"),
    ("Noto Sans JP", "IPAexGothic", "IPAGothic", "IPAPGothic", "Takao", "VL Gothic"),
    ("Noto Sans KR", "Nanum", "UnDotum", "Baekmuk"),
)

shown: "dict[Any, bytes]" = {}  # Each figure of this call, with its picture as last sent.
untouched: "set[Any]" = set()  # Those of a script that need not be drawn again to know that they are the same.


def show(figure: "Any", again: bool) -> None:
    if not any((figure.axes, figure.artists, figure.images, figure.lines, figure.patches, figure.texts)):
        return
    picture = io.BytesIO()
    try:
        figure.savefig(picture, format="png", bbox_inches="tight", dpi="figure")
    except Exception as error:
        streams.write_error(f"{figure!r} could not be drawn: {type(error).__name__}: {errors.message(error)}\n")
        return
    if again or shown.get(figure) != picture.getvalue():
        shown[figure] = picture.getvalue()
        forms = {"image/png": shown[figure], "text/plain": repr(figure)}
        if execute.in_context:
            from . import charts

            forms |= charts.forms_of(figure)
        report.publish(forms)


def open_figures() -> "list[Any]":
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else []
    return [manager.canvas.figure for manager in sorted(managers, key=lambda manager: manager.num)]


def show_open(draw: bool = True) -> None:
    """Show the open figures. In a cell that closes them, as in a notebook. Python with no screen leaves them open."""
    figures = open_figures()
    try:
        for figure in figures if draw else ():
            if figure not in untouched:
                show(figure, again=False)
                if not execute.in_cells:
                    watch(figure)
    finally:
        if figures and execute.in_cells:
            sys.modules["matplotlib._pylab_helpers"].Gcf.destroy_all()


def watch(figure: "Any") -> None:
    callback = figure.stale_callback

    def touched(*arguments: object) -> None:
        untouched.discard(figure)
        figure.stale_callback = callback
        if callback:
            callback(*arguments)

    figure.stale_callback = touched
    untouched.add(figure)


def finish(draw: bool) -> None:
    try:
        show_open(draw)
    finally:
        shown.clear()
        untouched.clear()


def adapt_pyplot(pyplot: "Any") -> None:
    savefig = pyplot.savefig

    @functools.wraps(pyplot.show)
    def show_all(*_: object, block: bool | None = None, **__: object) -> None:
        # Code that does not wait for its windows to close goes on drawing in them.
        if block is not False and report.is_owner():
            show_open()

    @functools.wraps(savefig)
    def save(*arguments: object, **options: object) -> object:
        # Code that was written as a script counts on saving a figure after show().
        if execute.in_cells and shown and not open_figures():
            return next(reversed(shown)).savefig(*arguments, **options)
        return savefig(*arguments, **options)

    pyplot.show, pyplot.savefig = show_all, save


def adapt_figure(module: "Any") -> None:
    @functools.wraps(module.Figure.show)
    def show_one(figure: object, warn: bool = True) -> None:
        show(figure, again=False)

    module.Figure.show = show_one


def adapt_fonts(fonts: "Any") -> None:
    """Let every font fall back on the CJK fonts that exist, whatever family or style the code picks."""
    names = sorted({font.name for font in fonts.fontManager.ttflist})
    rows = ([name for start in row for name in names if name.startswith(start)] for row in CJK_FAMILIES)
    paths = [fonts.findfont(fonts.FontProperties(family=[found[0]])) for found in rows if found]
    find = fonts.FontManager._find_fonts_by_props

    @functools.wraps(find)
    def find_with_fallbacks(
        manager: object, prop: object, fontext: str = "ttf", *more: object, **named: object
    ) -> "Any":
        found = find(manager, prop, fontext, *more, **named)
        return [*found, *(path for path in paths if path not in found and fontext == "ttf")]

    if paths:
        fonts.FontManager._find_fonts_by_props = find_with_fallbacks
