"""A real IPython shell, on the cells' variables, whose values, displays and errors go to the report.

It supplies syntax, magics, formatters and events. Cells still run as they do
without it, unless they have changed how IPython would run them.
"""

import atexit
import builtins
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.profiledir import ProfileDir
from IPython.utils.text import LSString, SList
from traitlets.config import Config

from . import commands, formats, lookups, magics, report, session, values

# The builtins stay: IPython's open() refuses descriptors 0 to 2, and its exit() takes no code.
BUILTINS = ("exit", "quit", "open")
LAST_VALUES = ("_", "__", "___")
# These go through all the variables.
LISTING_MAGICS = ("who", "whos", "who_ls", "psearch", "reset_selective", "xdel")


class Publisher(DisplayPublisher):  # type: ignore[misc]
    def publish(self, data: dict[str, object], *_: object, **__: object) -> None:
        report.display(data)

    def clear_output(self, wait: bool = False) -> None:
        """Output that has been sent stays."""


class ValueHook(DisplayHook):  # type: ignore[misc]
    def __call__(self, result: object = None) -> None:
        if result is None or self.quiet():
            return
        self.fill_exec_result(result)
        self.shell.user_ns["_"] = result
        if self.shell.ast_node_interactivity in ("all", "last"):
            formats.display(result)  # There may be several, and a result has one value.
        else:
            values.report_value(result, strict=True)


class Shell(InteractiveShell):  # type: ignore[misc]
    user_module: ModuleType
    user_ns: dict[str, Any]
    failure: BaseException | None = None  # The first that IPython caught in this cell.

    def init_virtualenv(self) -> None:
        """sys.path stays as it is."""

    def init_user_ns(self) -> None:
        variables = {name: value for name, value in self.user_ns.items() if name != "get_ipython"}
        super().init_user_ns()
        for name in BUILTINS:
            del self.user_ns[name]
        self.user_ns.update(variables)

    def enable_gui(self, gui: object = None) -> None:
        """There is no screen."""

    def enable_matplotlib(self, gui: object = None) -> tuple[None, str]:
        """Figures are displays already."""
        return None, "agg"

    def ask_exit(self) -> None:
        raise SystemExit

    def showtraceback(self, exc_tuple: Any = None, *_: object, **__: object) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if self.failure is None:
            self.failure = error
        if isinstance(error, KeyboardInterrupt):
            raise error

    def showsyntaxerror(self, *_: object, **__: object) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def system(self, cmd: str) -> None:
        commands.shell(cmd)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> object:
        lines = commands.output_of(cmd)
        return SList(lines) if split else LSString(lines.n)

    def run_cell(self, *arguments: object, **options: object) -> object:
        """Run a magic's body, whose figures belong with the rest of its output."""
        result = super().run_cell(*arguments, **options)
        values.show_figures()
        return result

    def _ofind(self, oname: str, *arguments: object, **options: object) -> object:
        """Find an object by its dotted name, as for `name?`."""
        lookups.look_up(oname.strip().partition(".")[0])
        return super()._ofind(oname, *arguments, **options)

    def use(self, main: ModuleType) -> None:
        if main is not self.user_module:
            self.user_module, self.user_ns = main, vars(main)
            self.ns_table.update(user_global=vars(main), user_local=vars(main))
            self.init_user_ns()

    def is_customised(self) -> bool:
        return bool(self.input_transformers_post or self.ast_transformers or self.ast_node_interactivity != "last_expr")

    def to_python(self, text: str) -> str:
        # IPython drops the blank lines at the top, which a traceback's line numbers count.
        blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
        return "\n" * blank_lines + str(self.transform_cell(text))

    def run_whole(self, text: str) -> None:
        self.failure = None
        self.run_cell(text, store_history=True)
        self.raise_failure()

    @contextlib.contextmanager
    def around_cell(self, text: str) -> Iterator[None]:
        info = ExecutionInfo(text, True, False, True, None)
        result = self.last_execution_result = ExecutionResult(info)
        result.execution_count = self.execution_count = session.count
        self.history_manager.store_inputs(self.execution_count, text)
        self.execution_count += 1
        self.failure = None
        self.events.trigger("pre_execute")
        self.events.trigger("pre_run_cell", info)
        try:
            yield
        except BaseException as error:
            result.error_in_exec = error
            raise
        finally:
            self.events.trigger("post_execute")
            self.events.trigger("post_run_cell", result)

    def raise_failure(self) -> None:
        """As in a kernel, an error inside %run or %%capture did not stop the cell. It is still the cell's error."""
        failure, self.failure = self.failure, None
        if failure is not None:
            raise failure


class Formatters:
    """Gives IPython the objects for which code has registered a formatter. Others look as they do without it."""

    def __init__(self, shell: Shell) -> None:
        self.all = shell.display_formatter
        self.plain = self.all.formatters["text/plain"]
        self.defaults = [*self.plain.type_printers.values(), *self.plain.deferred_printers.values()]
        self.defaults += self.plain.singleton_printers.values()

    def forms_of(self, thing: object) -> dict[str, object] | None:
        formatters = (*self.all.formatters.values(), self.all.mimebundle_formatter, self.all.ipython_display_formatter)
        if self.plain.float_precision or any(self.is_registered(each, thing) for each in formatters):
            return dict(self.all.format(thing)[0])
        return None

    def is_registered(self, formatter: Any, thing: object) -> bool:
        try:
            return formatter.lookup(thing) not in self.defaults
        except KeyError:
            return False


def start() -> Shell:
    main = sys.modules["__main__"] if "get_ipython" in vars(sys.modules["__main__"]) else session.main
    last_values: dict[str, Any] = {name: vars(main)[name] for name in LAST_VALUES if name in vars(main)}
    # Nothing is read from the home, or written there.
    folder = tempfile.mkdtemp(prefix=".ipython-", dir="/dev/shm")
    shell: Shell = Shell.instance(
        config=Config({"HistoryManager": {"enabled": False, "hist_file": ":memory:"}}),
        ipython_dir=folder,
        profile_dir=ProfileDir.create_profile_dir(folder),
        user_module=main,
        displayhook_class=ValueHook,
        display_pub_class=Publisher,
        colors="nocolor",
        cache_size=0,
    )
    if vars(main) is lookups.namespace:
        for name in LAST_VALUES:
            dict.pop(vars(main), name, None)  # IPython's empty ones would hide those that are saved.
    vars(main).update(last_values)
    atexit.unregister(shell.atexit_operations)
    vars(builtins).update(get_ipython=shell.get_ipython, display=values.display)
    shell.builtin_trap.auto_builtins.clear()
    shell.display_trap.__enter__()
    shell.set_hook("show_in_pager", print_page)
    adapt_magics(shell)
    formats.registered = Formatters(shell).forms_of
    report.publish = lambda bundle: shell.display_pub.publish(bundle)
    session.around = shell.around_cell
    return shell


def print_page(shell: Shell, data: Any, **_: object) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)


def after_loading(magic: Any, line: str) -> object:
    lookups.load()
    return magic(line)


def adapt_magics(shell: Shell) -> None:
    run_script, reset = shell.find_cell_magic("script"), shell.find_line_magic("reset")

    def bash(line: str, body: str) -> None:
        if line:
            run_script(f"bash {line}", body)
        else:
            magics.bash_cell(line, body)

    def reset_unasked(line: str) -> None:
        """There is nobody to ask for a yes. A word such as `array` picks some of the variables."""
        if all(word.startswith("-") for word in line.split()):
            lookups.forget()
        lookups.load()
        reset(f"-f {line}")

    for name in ("matplotlib", "pip"):
        shell.register_magic_function(lambda line, name=name: magics.MAGICS[name](line), "line", name)
    for name in ("bash", "sh"):
        shell.register_magic_function(bash, "cell", name)
    shell.register_magic_function(reset_unasked, "line", "reset")
    for name in LISTING_MAGICS if lookups.unloaded else ():
        shell.register_magic_function(partial(after_loading, shell.find_line_magic(name)), "line", name)
    shell.extension_manager.load_extension("storemagic")
    # The thread that runs their loop does not outlive a rollback.
    scripts = shell.magics_manager.registry["ScriptMagics"]
    os.register_at_fork(after_in_child=lambda: setattr(scripts, "event_loop", None))
