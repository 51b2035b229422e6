"""Checks that call the saved form directly. saved_linux_test.go runs this as a cell, and then each check."""

import io
import random
import signal
import sys
import time
import tracemalloc

saved = sys.modules["_sealbox.saved"]


def save(namespaces, room=1 << 30, seconds=60.0, sandbox="a"):
    layer = io.BytesIO()
    saved.reasons.clear()
    keys, lost = saved.save(namespaces, layer.write, sandbox=sandbox, room=room, seconds=seconds, whole=True)
    assert layer.tell() <= room
    return keys, layer.getvalue(), dict(lost)


def load(keys, data, sandbox="a"):
    source, namespaces = io.BytesIO(data), {}
    layers = [(keys, len(data), source.readinto)]
    lost = saved.load(layers, lambda context: namespaces.setdefault(context, {}), sandbox=sandbox)
    assert source.tell() == len(data), "the layer was not read to its end"
    return namespaces, dict(lost)


def round_trip(variables, **options):
    keys, data, lost = save({"": variables}, **options)
    namespaces, more = load(keys, data)
    return namespaces.get("", {}), lost | more


def fail():
    raise OSError("no")


class Node:
    pass


class Slotted:
    __slots__ = ("parts",)

    def __getattr__(self, name):
        raise AttributeError(name)


class FailsToLoad:
    def __reduce__(self):
        return fail, ()


class FailsToSave:
    def __reduce__(self):
        fail()


def closing_over(parts):
    return lambda: parts


def parts_of(thing):
    """Return the list or the dictionary in which a node of a graph has its edges."""
    if callable(thing):
        return thing()
    if type(thing) is tuple:
        return thing[0]
    return getattr(thing, "parts", thing)


def edges_of(thing):
    parts = parts_of(thing)
    return list(parts.values()) if type(parts) is dict else parts if type(parts) is list else []


def random_graph(chance):
    nodes = []
    for _ in range(chance.randrange(1, 30)):
        node = chance.choice([list, dict, Node, Slotted, lambda: ([],), lambda: closing_over([])])()
        if type(node).__name__ in ("Node", "Slotted"):
            node.parts = []
        nodes.append(node)
    leaves = [1, 2.5, "text", b"x" * 70000, None, bytearray(b"b"), *chance.choice([[], [FailsToLoad(), FailsToSave()]])]
    for node in nodes:
        for index in range(chance.randrange(3)):
            target, parts = chance.choice(chance.choice([nodes, leaves])), parts_of(node)
            parts.append(target) if type(parts) is list else parts.update({index: target})
    return {f"v{index}": chance.choice(nodes) for index in range(chance.randrange(1, 10))}


def reaches_a_failure(thing, seen):
    if id(thing) in seen:
        return False
    seen.add(id(thing))
    return isinstance(thing, FailsToLoad | FailsToSave) or any(reaches_a_failure(e, seen) for e in edges_of(thing))


def shape(thing, numbers):
    """Describe a graph so that two are equal only if they share and loop alike."""
    if thing is None or type(thing) in (int, float, str, bytes):
        return thing
    if id(thing) in numbers:
        return "again", numbers[id(thing)]
    numbers[id(thing)] = len(numbers)
    return type(thing).__name__, [shape(each, numbers) for each in edges_of(thing)]


def check_random_graphs():
    losses = 0
    for seed in range(300):
        variables = random_graph(random.Random(seed))
        doomed = {name for name, value in variables.items() if reaches_a_failure(value, set())}
        loaded, lost = round_trip(variables)
        assert lost.keys() == doomed, (seed, lost, doomed)
        kept = [name for name in variables if name not in doomed]
        assert shape([loaded[name] for name in kept], {}) == shape([variables[name] for name in kept], {}), seed
        losses += len(lost)
    assert losses > 50


def check_layers_that_end_early():
    variables = {"a": [{1}], "b": bytearray(50), "c": {2}}
    keys, data, _ = save({"": variables})
    for size in range(len(data)):
        namespaces, lost = load(keys, data[:size])
        for name, value in variables.items():
            assert lost.get(name) == "its saved form is damaged" or namespaces[""][name] == value, (size, name, lost)


def check_layers_of_noise():
    for seed in range(50):
        assert load(["a"], random.Random(seed).randbytes(200))[1] == {"a": "its saved form is damaged"}


def check_room():
    variables = {"huge": [b"h" * 2000_000], "large": [b"l" * 900_000], "second": [b"s" * 900_000], "small": {1}}
    loaded, lost = round_trip(variables, room=1000_000)
    assert [*loaded] == ["small", "large"] and [*lost] == ["huge", "second"], (list(loaded), lost)
    assert "too large" in lost["huge"]


class HangsToSave:
    def __reduce__(self):
        while True:
            try:
                time.sleep(100)
            except Exception:
                pass


class HangsToLoad:
    def __reduce__(self):
        return time.sleep, (1000,)


def check_hangs():
    signal.signal(signal.SIGALRM, print)
    signal.alarm(1000)
    shared = {1}
    loaded, lost = round_trip({"a": [shared, HangsToSave()], "b": [shared, HangsToLoad()], "c": shared}, seconds=1.5)
    assert loaded == {"c": {1}} and lost == {"a": "it took too long to save", "b": "it took too long to load"}, lost
    assert signal.alarm(0) > 900 and signal.getsignal(signal.SIGALRM) is print


class FailsTheSecondTime:
    tries = 0

    def __reduce__(self):
        self.tries += 1
        return (int, ()) if self.tries == 1 else fail()


def check_a_large_pickle_is_not_held():
    texts = [str(index) * 1000_000 for index in range(10)]
    texts = [text + str(index) for index in range(10) for text in texts]
    tracemalloc.start()
    saved.save({"": {"texts": texts}}, len, sandbox="a", room=1 << 30, seconds=60, whole=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000_000, peak
    texts = texts[:40]
    loaded, lost = round_trip({"abandoned": [texts, FailsTheSecondTime()], "texts": texts, "alias": [texts[5]]})
    assert [*lost] == ["abandoned"] and loaded["texts"] == texts and loaded["alias"][0] is loaded["texts"][5]


def check_contexts():
    first, second = {"x": 1}, {"x": 2}
    for namespace in first, second:
        exec("def get(): return x", namespace)
    second["other"] = first["get"]
    namespaces, _ = load(*save({"": first, "two": second})[:2])
    namespaces[""]["x"] = 3
    assert (namespaces[""]["get"](), namespaces["two"]["get"](), namespaces["two"]["other"]()) == (3, 2, 3)


def check_names_that_are_no_keys():
    keys, _, lost = save({"": {"a b": 1, "<cwd>": 1, "x" * 300: 1, "a\nb": 1, 5: 1, "\ud800": 1, "fine": 1}})
    assert [key for key in keys if key[0] != "<"] == ["fine"] and len(lost) == 6, (keys, lost)
    keys, _, lost = save({"": {f"v{index}": index for index in range(11000)}})
    assert len(keys) <= 10000 and len(lost) > 1000
