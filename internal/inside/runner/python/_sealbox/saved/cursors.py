"""sqlite3 cursors, with the rows that they have yet to give, and rows."""

import sqlite3

from . import databases, modules
from .reducing import Unsaveable, made_then_filled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import Reduced
    from .reducers import Reducers

RESULTS = ("description", "rowcount", "lastrowid")


def result(name: str) -> property:
    return property(lambda self: self._results.get(name, getattr(sqlite3.Cursor, name).__get__(self)))


def executing(name: str) -> "Any":
    def execute(self: "Any", /, *arguments: object) -> object:
        self._rows, self._results = None, {}
        return getattr(sqlite3.Cursor, name)(self, *arguments)

    return execute


class Cursor(sqlite3.Cursor):
    """Answers as the saved cursor would have, until it executes something. A real one cannot be given rows."""

    __module__ = "sqlite3"
    _rows: "list[Any] | None" = None  # Last first.
    _results: "dict[str, Any]" = {}
    description, rowcount, lastrowid = map(result, RESULTS)
    execute, executemany, executescript, close = map(executing, ("execute", "executemany", "executescript", "close"))

    def __next__(self) -> "Any":
        if self._rows is None:
            return super().__next__()
        if not self._rows:
            raise StopIteration
        row, factory = self._rows.pop(), self.row_factory
        if factory is sqlite3.Row:
            return make_row([column[0] for column in self.description], row)
        return factory(self, row) if factory else row

    def fetchone(self) -> "Any":
        return next(self, None)

    def fetchmany(self, size: int | None = None) -> "list[Any]":
        count = self.arraysize if size is None else size
        return [row for _, row in zip(range(count), self, strict=False)]

    def fetchall(self) -> "list[Any]":
        return list(self)


def reduce_cursor(cursor: "Any", reducers: "Reducers") -> "Reduced":
    if type(cursor) not in (sqlite3.Cursor, Cursor):
        raise Unsaveable("a cursor of a class of its own")
    if databases.is_closed(cursor.connection):
        return make_cursor_of_closed, (cursor.connection,)
    rows = getattr(cursor, "_rows", None)
    if rows is None:
        pickle = modules.import_pickle()
        rows = pickle.loads(databases.in_child(lambda: pickle.dumps(remaining_rows(cursor))))
    state = {"arraysize": cursor.arraysize, "row_factory": cursor.row_factory, "_rows": rows}
    state["_results"] = {name: getattr(cursor, name) for name in RESULTS}
    return made_then_filled(make_cursor, (cursor.connection, rows is None), databases.fill, state)


def remaining_rows(cursor: "Any") -> "list[Any] | None":
    """Use the cursor up. Return None if it is closed."""
    cursor.row_factory = None
    try:
        return list(cursor)[::-1]
    except sqlite3.ProgrammingError:
        return None


def make_cursor(connection: sqlite3.Connection, closed: bool) -> Cursor:
    cursor = Cursor(connection)
    if closed:
        cursor.close()
    return cursor


def make_cursor_of_closed(connection: sqlite3.Connection) -> sqlite3.Cursor:
    sqlite3.Connection.__init__(connection, ":memory:")
    cursor = sqlite3.Cursor(connection)
    sqlite3.Connection.close(connection)
    return cursor


def reduce_row(row: sqlite3.Row, reducers: "Reducers") -> "Reduced":
    return make_row, (row.keys(), tuple(row))


describers: dict[tuple[str, ...], sqlite3.Cursor] = {}  # A row takes its columns' names from a cursor.


def make_row(names: list[str], values: tuple[object, ...]) -> sqlite3.Row:
    if tuple(names) not in describers:
        connection = sqlite3.Connection(":memory:")
        columns = ", ".join(f"NULL AS {databases.quoted(name)}" for name in names)
        describers[tuple(names)] = connection.execute(f"SELECT {columns} WHERE 0")
        connection.close()
    return sqlite3.Row(describers[tuple(names)], values)
