"""Reports values and displays. The modules for rich results load only when there are any."""

import sys

from . import report

PLAIN = frozenset((int, float, bool, str, bytes, complex, list, tuple, dict, set, frozenset))


def report_value(value: object, strict: bool) -> None:
    """Report the last expression's value. Python never prints a script's, so there it cannot fail."""
    if value is None or not report.is_owner():
        return
    try:
        loaded = sys.modules.get("_sealbox.formats")
        if type(value) in PLAIN and not (loaded and (loaded.extras or loaded.registered)):
            report.value({"text/plain": repr(value)})
        else:
            from . import formats

            formats.report_value(value)
    except Exception:
        if strict:
            raise


def display(*objects: object, **options: object) -> object:
    """Show objects as a notebook would. Takes raw, include, exclude and display_id, as IPython's does."""
    from . import formats

    return formats.display(*objects, **options)  # type: ignore[arg-type]


def show_figures(draw: bool = True) -> None:
    """Close the figures that are still open, and show those that have not been."""
    if "matplotlib.pyplot" in sys.modules and report.is_owner():
        from . import figures

        figures.finish(draw)
