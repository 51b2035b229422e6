"""sqlite3 connections, with the work that they have not committed."""

import marshal
import os
import sqlite3

from .reducing import Unsaveable, made_then_filled
from .settings import stand_in_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from . import Reduced
    from .reducers import Reducers

    # The statements that make a database's tables, the rows of each, and the statements that make the rest.
    Dump = tuple[list[str], list[tuple[str, list[str], list[Any]]], list[str]]

PARAMETERS = ("database", "timeout", "detect_types", "isolation_level", "check_same_thread", "factory")
PRAGMAS = ("foreign_keys", "recursive_triggers", "busy_timeout", "synchronous", "cache_size", "query_only")
MAX_DUMPED = 16 << 20  # As Python's objects, its rows take many times as much memory.
ATTRIBUTES = ("row_factory", "text_factory")

arguments_of: "dict[int, dict[str, Any]]" = {}  # By a connection's id. It does not tell how it was opened.


def watch(module: "Any") -> None:
    real = module.connect

    def connect(*arguments: object, **options: object) -> object:
        connection = real(*arguments, **options)
        arguments_of[id(connection)] = dict(zip(PARAMETERS, arguments, strict=False)) | options
        return connection

    module.connect = module.dbapi2.connect = stand_in_for(real, connect, "sqlite3")


def query(connection: "Any", statement: str, *values: object) -> "list[Any]":
    """Return plain rows, whatever factories the connection has."""
    factory, connection.text_factory = connection.text_factory, str
    try:
        return sqlite3.Cursor(connection).execute(statement, values).fetchall()
    finally:
        connection.text_factory = factory


def is_closed(connection: "Any") -> bool:
    try:
        return bool(connection.total_changes < 0)
    except sqlite3.ProgrammingError:
        return True


def in_child(function: "Callable[[], Any]") -> "Any":
    """Return a function's result, and leave this process as if it had not run."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            with open(writer, "wb") as pipe:
                pipe.write(marshal.dumps(function()))
        finally:
            os._exit(0)
    os.close(writer)
    try:
        with open(reader, "rb") as pipe:
            data = pipe.read()
    finally:
        try:
            os.kill(pid, 9)
            os.waitpid(pid, 0)
        except OSError:
            pass  # The code ignores SIGCHLD.
    if not data:
        raise Unsaveable("a database that could not be read")
    return marshal.loads(data)


def reduce_connection(connection: "Any", reducers: "Reducers") -> "Reduced":
    if is_closed(connection):
        return make_closed, (type(connection),)
    paths = {name: path for _, name, path in query(connection, "PRAGMA database_list")}
    if paths.keys() - {"main", "temp"}:
        raise Unsaveable("a connection with attached databases")
    given = arguments_of.get(id(connection), {})
    options: dict[str, Any] = {name: given[name] for name in ("detect_types", "check_same_thread") if name in given}
    options["isolation_level"] = connection.isolation_level
    place = paths["main"] or ":memory:"
    if given.get("uri") and paths["main"]:
        options["uri"] = True
        place = f"{as_uri(place)}?{os.fsdecode(given['database']).partition('?')[2]}"
    image = pending = None
    if not paths["main"]:
        image = in_child(lambda: committed_image(connection)) if connection.in_transaction else image_of(connection)
    if connection.in_transaction:
        if query(connection, "PRAGMA page_count")[0][0] * query(connection, "PRAGMA page_size")[0][0] > MAX_DUMPED:
            raise Unsaveable(f"a connection with uncommitted work in a database of over {MAX_DUMPED >> 20} MiB")
        before = committed_digest(paths["main"]) if paths["main"] else None
        pending = before, dump(connection, "main")
    pragmas = {name: query(connection, f"PRAGMA {name}")[0][0] for name in PRAGMAS}
    contents = (paths["main"], image, dump(connection, "temp"), pending)
    state = {name: getattr(connection, name) for name in ATTRIBUTES} | getattr(connection, "__dict__", {})
    if getattr(connection, "autocommit", -1) != -1:
        state["autocommit"] = connection.autocommit
    return made_then_filled(make_connection, (type(connection), place, options, pragmas, contents), fill, state)


def as_uri(path: str) -> str:
    from urllib.parse import quote

    return f"file:{quote(os.fsencode(path))}"


def make_closed(kind: "Any") -> object:
    sqlite3.Connection.__init__(connection := sqlite3.Connection.__new__(kind), ":memory:")
    sqlite3.Connection.close(connection)
    return connection


def make_connection(kind: "Any", place: str, options: "Any", pragmas: dict[str, int], contents: "Any") -> object:
    path, image, temporary, pending = contents
    if path:
        os.stat(path)  # Opening would make an empty one.
    sqlite3.Connection.__init__(connection := sqlite3.Connection.__new__(kind), place, timeout=0, **options)
    arguments_of[id(connection)] = options | {"database": place}
    try:
        if image:
            restore_image(connection, image)
        replace_contents(connection, "temp", temporary)
        sqlite3.Connection.commit(connection)
        for name in ("foreign_keys", "synchronous"):  # A transaction cannot change these.
            query(connection, f"PRAGMA {name} = {int(pragmas.pop(name))}")
        if pending:
            query(connection, "BEGIN")
            if path and digest(connection) != pending[0]:
                raise RuntimeError(f"{path} has changed since its uncommitted work was saved")
            replace_contents(connection, "main", pending[1])
        for name, value in pragmas.items():
            query(connection, f"PRAGMA {name} = {int(value)}")
    except BaseException:
        sqlite3.Connection.close(connection)
        raise
    return connection


def fill(thing: object, state: dict[str, object]) -> None:
    for name, value in state.items():
        setattr(thing, name, value)


def committed_image(connection: "Any") -> bytes:
    query(connection, "ROLLBACK")
    return image_of(connection)


def image_of(connection: "Any") -> bytes:
    """Python 3.10 has no serialize(), so the image passes through a file."""
    import tempfile

    with tempfile.NamedTemporaryFile() as file:
        sqlite3.Connection.backup(connection, copy := sqlite3.Connection(file.name))
        copy.close()
        return file.read()


def restore_image(connection: "Any", image: bytes) -> None:
    import tempfile

    with tempfile.NamedTemporaryFile() as file:
        file.write(image)
        file.flush()
        (copy := sqlite3.Connection(file.name)).backup(connection)
        copy.close()


def committed_digest(path: str) -> bytes:
    other = sqlite3.Connection(path, timeout=0)
    try:
        return digest(other)
    finally:
        other.close()


def digest(connection: "Any") -> bytes:
    import hashlib

    return hashlib.sha256(marshal.dumps(dump(connection, "main"), 2)).digest()


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def entries_of(connection: "Any", schema: str) -> "list[Any]":
    # A plus sign keeps a column's declared type from choosing a converter.
    wanted = "sql IS NOT NULL AND (name NOT LIKE 'sqlite!_%' ESCAPE '!' OR name = 'sqlite_sequence')"
    order = "ORDER BY name = 'sqlite_sequence', rowid"
    return query(connection, f"SELECT +type, +name, +sql FROM {schema}.sqlite_master WHERE {wanted} {order}")


def dump(connection: "Any", schema: str) -> "Dump":
    tables, contents, others = [], [], []
    for kind, name, statement in entries_of(connection, schema):
        if statement.startswith("CREATE VIRTUAL"):
            raise Unsaveable("uncommitted or temporary work beside a virtual table")
        if schema == "temp" and kind != "index":
            statement = statement.replace("CREATE", "CREATE TEMP", 1)
        if kind != "table":
            others.append(statement)
            continue
        if name != "sqlite_sequence":
            tables.append(statement)
        table = f"{schema}.{quoted(name)}"
        columns = [quoted(row[1]) for row in query(connection, f"PRAGMA {schema}.table_info({quoted(name)})")]
        if "WITHOUT" not in statement.rpartition(")")[2].upper():
            columns.insert(0, "_rowid_")
        selected = ", ".join(f"+{column} AS c" for column in columns)
        contents.append((table, columns, query(connection, f"SELECT {selected} FROM {table}")))
    return tables, contents, others


def replace_contents(connection: "Any", schema: str, contents: "Dump") -> None:
    if dump(connection, schema) == contents:
        return
    tables, rows_of_tables, others = contents
    query(connection, "PRAGMA defer_foreign_keys = 1")
    for kind, name, _ in sorted(entries_of(connection, schema), key=lambda entry: entry[0] == "table"):
        if name != "sqlite_sequence":
            query(connection, f"DROP {kind} IF EXISTS {schema}.{quoted(name)}")
    for statement in tables:
        query(connection, statement)
    for table, columns, rows in rows_of_tables:
        if table.endswith('."sqlite_sequence"'):
            query(connection, f"DELETE FROM {table}")  # The rows before it have added to it.
        marks = ", ".join("?" * len(columns))
        sqlite3.Cursor(connection).executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows)
    for statement in others:
        query(connection, statement)
    query(connection, "PRAGMA defer_foreign_keys = 0")
