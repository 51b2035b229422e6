"""The settings of libraries."""

import sys

from . import modules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .settings import Change

    Options = dict[str, Any]

DECIMAL_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
LOGGER_DEFAULTS: "Options" = {"level": 0, "propagate": True, "disabled": False, "handlers": [], "filters": []}
LOCALE_CATEGORIES = ("LC_COLLATE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME")

defaults: "dict[str, Options]" = {}  # By kind, the options as they were when the library was imported.


def watch(name: str, module: "Any") -> None:
    if name in ("random", "numpy.random"):
        from . import generators

        (generators.watch_random if name == "random" else generators.watch_numpy)(module)
    elif name == "sqlite3":
        from . import databases

        databases.watch(module)
    for kind, (library, read, _) in KINDS.items():
        if library == name:
            defaults[kind] = read(module)


def each_change() -> "Iterator[Change]":
    for kind, (library, read, _) in KINDS.items():
        try:
            options = read(sys.modules[library]) if library in sys.modules else {}
        except (AttributeError, KeyError):
            continue  # It is another module of that name, or is still being imported.
        for name, value in differing(options, defaults.get(kind, {})).items():
            yield kind, name, value
    if generators := sys.modules.get(f"{__package__}.generators"):
        for name, state in generators.global_states().items():
            yield "seed", name, state


def apply(kind: str, name: str, value: object) -> None:
    if kind == "seed":
        from . import generators

        generators.set_global_state(name, value)
    else:
        library, _, write = KINDS[kind]
        write(modules.import_module(library), name, value)


def differing(options: "Options", before: "Options") -> "Options":
    def is_same(name: str) -> bool:
        try:
            return bool(options[name] is before[name] or options[name] == before[name])
        except (KeyError, ValueError):  # It is new, or is an array.
            return False

    return {name: value for name, value in options.items() if not is_same(name)}


def set_print_option(numpy: "Any", name: str, value: object) -> None:
    # Each call resets the formatter unless it is given one.
    numpy.set_printoptions(**{"formatter": numpy.get_printoptions()["formatter"], name: value})


def read_pandas(pandas: "Any") -> "Options":
    config = pandas._config.config
    registered = config._registered_options
    values = {name: (root := config._get_root(name))[0][root[1]] for name in registered}
    return differing(values, {name: option.defval for name, option in registered.items()})


def read_matplotlib(matplotlib: "Any") -> "Options":
    changed = differing(dict(dict.items(matplotlib.rcParams)), dict(dict.items(matplotlib.rcParamsOrig)))
    changed.pop("backend", None)
    return changed


def read_decimal(decimal: "Any") -> "Options":
    def fields(context: "Any") -> "Options":
        return {name: getattr(context, name) for name in DECIMAL_FIELDS} | {"traps": dict(context.traps)}

    return differing(fields(decimal.getcontext()), fields(decimal.DefaultContext))


def read_logging(logging: "Any") -> "Options":
    """A name is an attribute, a space, and a logger's name."""
    changed = {"disable": logging.root.manager.disable} if logging.root.manager.disable else {}
    for name, logger in [("root", logging.root), *logging.root.manager.loggerDict.items()]:
        if isinstance(logger, logging.Logger):
            now = {attribute: getattr(logger, attribute) for attribute in LOGGER_DEFAULTS}
            now["handlers"] = [each for each in logger.handlers if type(each) is not logging.NullHandler]
            before = LOGGER_DEFAULTS | ({"level": logging.WARNING} if logger is logging.root else {})
            changed |= {f"{attribute} {name}": value for attribute, value in differing(now, before).items()}
    return changed


def write_logging(logging: "Any", name: str, value: object) -> None:
    attribute, _, logger = name.partition(" ")
    if attribute == "disable":
        logging.disable(value)
    elif attribute == "level":
        logging.getLogger(logger).setLevel(value)
    else:
        setattr(logging.getLogger(logger), attribute, value)


def read_locale(locale: "Any") -> "Options":
    return {name: value for name in LOCALE_CATEGORIES if (value := locale.setlocale(getattr(locale, name))) != "C"}


def read_sqlite(sqlite3: "Any") -> "Options":
    adapters = {f"adapter {kind[0]!r}": (kind[0], function) for kind, function in sqlite3.adapters.items()}
    return adapters | {f"converter {name}": (name, function) for name, function in sqlite3.converters.items()}


# By kind: the library, how to read its options, and how to set one.
KINDS: "dict[str, tuple[str, Callable[[Any], Options], Callable[[Any, str, Any], object]]]" = {
    "numpy.printoptions": ("numpy", lambda numpy: dict(numpy.get_printoptions()), set_print_option),
    "numpy.err": ("numpy", lambda numpy: numpy.geterr(), lambda numpy, name, value: numpy.seterr(**{name: value})),
    "pandas": ("pandas", read_pandas, lambda pandas, name, value: pandas.set_option(name, value)),
    "rcParams": ("matplotlib", read_matplotlib, lambda library, name, value: library.rcParams.update({name: value})),
    "sklearn": ("sklearn", lambda it: it.get_config(), lambda it, name, value: it.set_config(**{name: value})),
    "mpmath": ("mpmath", lambda it: {"prec": it.mp.prec}, lambda it, name, value: setattr(it.mp, name, value)),
    "decimal": ("decimal", read_decimal, lambda decimal, name, value: setattr(decimal.getcontext(), name, value)),
    "logging": ("logging", read_logging, write_logging),
    "locale": ("locale", read_locale, lambda locale, name, value: locale.setlocale(getattr(locale, name), value)),
    "sqlite3": ("sqlite3", read_sqlite, lambda it, name, value: getattr(it, f"register_{name.split()[0]}")(*value)),
}
