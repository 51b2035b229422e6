"""Turns objects into their forms by MIME type, through the protocols that notebooks use."""

import os
import sys

from . import errors, report, streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any

METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}

# Each is given every object that is formatted, and may return more forms of it.
extras: "dict[str, Callable[[object], dict[str, object] | None]]" = {}
# Returns all the forms of an object, if IPython has a formatter for it.
registered: "Callable[[object], dict[str, object] | None] | None" = None


def report_value(value: object) -> None:
    if is_instance(value, "matplotlib.figure", "Figure"):
        from . import figures

        # The picture is among the displays, once.
        figures.show(value, again=False)
        report.value({"text/plain": repr(value)})
    elif not displays_itself(value):
        report.value(bundle_of(value))


class DisplayHandle:
    """Stands in for IPython's. A result cannot be changed, so an update is one more display."""

    def __init__(self, display_id: object = None) -> None:
        self.display_id = display_id if isinstance(display_id, str) else os.urandom(16).hex()

    def display(self, thing: object, **options: "Any") -> None:
        display(thing, **options)

    update = display


def display(
    *objects: "Any",
    include: "Collection[str] | None" = None,
    exclude: "Collection[str] | None" = None,
    raw: bool = False,
    display_id: object = None,
    **_: object,
) -> DisplayHandle | None:
    for thing in objects:
        if not report.is_owner():
            print(repr(thing))
        elif raw:
            report.publish(thing)
        elif is_instance(thing, "matplotlib.figure", "Figure"):
            from . import figures

            figures.show(thing, again=True)
        elif not displays_itself(thing):
            forms = bundle_of(thing).items()
            report.publish({m: f for m, f in forms if (not include or m in include) and m not in (exclude or ())})
    return DisplayHandle(display_id) if display_id else None


def bundle_of(thing: object) -> dict[str, object]:
    if registered and (forms := registered(thing)) is not None:
        bundle = forms
    elif is_instance(thing, "plotly.basedatatypes", "BaseFigure"):
        bundle = plotly_bundle(thing)
    else:
        whole = attempt(thing, "_repr_mimebundle_", include=None, exclude=None)
        bundle = {str(mime): form for mime, form in whole.items()} if isinstance(whole, dict) else {}
        for mime, name in METHODS.items():
            # Pillow offers one picture as both.
            if mime not in bundle and not (mime == "image/jpeg" and "image/png" in bundle):
                form = attempt(thing, name)
                if form is not None and (isinstance(form, str | bytes) or mime == "application/json"):
                    bundle[mime] = form
        if "text/plain" not in bundle:
            bundle["text/plain"] = text_of(thing)
    for extra in extras.values():
        bundle.update(extra(thing) or {})
    return bundle


def text_of(thing: object) -> str:
    if method(thing, "_repr_pretty_"):
        try:
            from IPython.lib.pretty import pretty
        except ImportError:
            pass
        else:
            return str(pretty(thing))
    return repr(thing)


def displays_itself(thing: object) -> bool:
    show = method(thing, "_ipython_display_")
    if show is None or method(thing, "_repr_mimebundle_"):
        return False
    show()
    return True


def method(thing: object, name: str) -> "Any":
    """Return an object's method, unless it is a class, or claims to have every method as a mock does."""
    try:
        found = None if isinstance(thing, type) else getattr(thing, name, None)
        return found if callable(found) and not hasattr(thing, "_no_object_has_this_method_") else None
    except Exception:
        return None


def attempt(thing: object, name: str, **arguments: object) -> object:
    """Return one form of an object. As in a notebook, one that fails does not stop the others."""
    try:
        form = found(**arguments) if (found := method(thing, name)) else None
    except NotImplementedError:
        return None
    except Exception as error:
        streams.write_error(f"{type(thing).__name__}.{name} failed: {type(error).__name__}: {errors.message(error)}\n")
        return None
    # A pair is the form and its metadata.
    return form[0] if isinstance(form, tuple) and len(form) == 2 else form


def is_instance(thing: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(thing), kind)


def plotly_bundle(figure: object) -> dict[str, object]:
    import json

    import plotly.io

    content = json.loads(plotly.io.to_json(figure, validate=False))
    return {
        "application/vnd.plotly.v1+json": content,
        "text/html": plotly.io.to_html(content, validate=False, full_html=False, include_plotlyjs="cdn"),
        "text/plain": f"<plotly Figure with {len(content.get('data', ()))} traces>",
    }


def adapt_plotly(renderers: "Any") -> None:
    """Make Figure.show() a display, where it would look for a browser."""

    def render(figure: object) -> None:
        report.publish(plotly_bundle(figure))

    renderer = type("NotebookRenderer", (renderers.ExternalRenderer,), {"render": staticmethod(render)})()
    for name in ("browser", "notebook", "notebook_connected", "plotly_mimetype", "jupyterlab", "colab", "iframe"):
        renderers.renderers[name] = renderer
    if not os.environ.get("PLOTLY_RENDERER"):
        renderers.renderers.default = "browser"


def adapt_pillow(viewers: "Any") -> None:
    """Make Image.show() a display, where it would look for a viewer."""

    def show(image: object, title: object = None, **options: object) -> bool:
        display(image)
        return True

    viewers.show = show


def adapt_ipython(functions: "Any") -> None:
    """Until IPython's shell has started, these would only print."""

    def publish_display_data(data: "dict[str, object]", *_: object, **__: object) -> None:
        report.publish(data)

    def clear_output(wait: bool = False) -> None:
        """Output that has been sent stays."""

    functions.display, functions.clear_output = display, clear_output
    functions.publish_display_data = publish_display_data
