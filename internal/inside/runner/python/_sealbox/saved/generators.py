"""Random generators. One that the code has not seeded gives other numbers in each fork of a sandbox."""

import _random
import _weakref
import sys

from .. import sources
from . import modules
from .reducing import made_then_filled
from .settings import stand_in_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import Reduced
    from .reducers import Reducers

seeded: "dict[int, _weakref.ReferenceType[Any]]" = {}  # Python's generators, by id.
globally_seeded: dict[str, bool] = {}  # By module, once the code has called its seed(), with a value or without.
entropy: dict[int, int] = {}  # By id, the numbers that numpy has taken from the system for want of a seed.
entropy_limit = 1000


def watch_random(random: "Any") -> None:
    seed, setstate = random.Random.seed, random.Random.setstate

    def noting_seed(self: object, a: object = None, version: int = 2) -> None:
        seed(self, a, version)
        note_seed(self, a is not None)

    def noting_state(self: object, state: object) -> None:
        setstate(self, state)
        if not sources.is_ours(sys._getframe(1)):
            note_seed(self, True)

    random.Random.seed, random.Random.setstate = stand_in_for(seed, noting_seed), stand_in_for(setstate, noting_state)
    random.seed, random.setstate = random._inst.seed, random._inst.setstate


def note_seed(generator: object, given: bool) -> None:
    key = id(generator)
    if generator is getattr(sys.modules.get("random"), "_inst", None):
        globally_seeded["random"] = given
    elif given:
        seeded[key] = _weakref.ref(generator, lambda _: seeded.pop(key, None))
    else:
        seeded.pop(key, None)


def watch_numpy(random: "Any") -> None:
    seed, set_state, randbits = random.seed, random.set_state, random.bit_generator.randbits

    def noting_seed(seed: object = None, *, real: "Any" = seed) -> None:
        real(seed)
        globally_seeded["numpy.random"] = seed is not None

    def noting_state(state: object) -> None:
        set_state(state)
        globally_seeded["numpy.random"] = True

    random.seed = stand_in_for(seed, noting_seed, "numpy.random", "seed")
    random.set_state = stand_in_for(set_state, noting_state, "numpy.random", "set_state")
    random.bit_generator.randbits = lambda count: note_entropy(randbits(count))


def note_entropy(number: int) -> int:
    global entropy_limit
    if len(entropy) > entropy_limit:
        for key in list(entropy):
            if sys.getrefcount(entropy.get(key)) <= 2:  # No generator has it any more.
                entropy.pop(key, None)
        entropy_limit = 2 * len(entropy) + 1000
    entropy[id(number)] = number
    return number


def global_states() -> "dict[str, Any]":
    states: dict[str, Any] = dict.fromkeys(globally_seeded)
    if globally_seeded.get("random"):
        states["random"] = sys.modules["random"].getstate()
    if globally_seeded.get("numpy.random"):
        states["numpy.random"] = sys.modules["numpy.random"].get_state(legacy=False)
    return states


def set_global_state(name: str, state: object) -> None:
    if state is not None:
        module = modules.import_module(name)
        (module.setstate if name == "random" else module.set_state)(state)
        globally_seeded[name] = True


def is_forked() -> bool:
    from . import unpickling

    return unpickling.forked


def reduce_random(generator: "Any", reducers: "Reducers") -> "Reduced":
    if generator is sys.modules["random"]._inst:
        return modules.find, ("random", "_inst")
    state = (_random.Random.getstate(generator), id(generator) in seeded, vars(generator))
    return made_then_filled(make_random, (type(generator),), fill_random, state)


def make_random(kind: "Any") -> object:
    return _random.Random.__new__(kind)


def fill_random(generator: "Any", state: "Any") -> None:
    numbers, is_seeded, attributes = state
    vars(generator).update(attributes)
    note_seed(generator, is_seeded)
    if is_seeded or not is_forked():
        _random.Random.setstate(generator, numbers)
    else:
        _random.Random.seed(generator)
        generator.gauss_next = None


def is_unseeded(sequence: object) -> bool:
    return id(getattr(sequence, "entropy", None)) in entropy


def reduce_seed_sequence(sequence: "Any", reducers: "Reducers") -> "Reduced":
    return make_seed_sequence, (type(sequence), sequence.state, is_unseeded(sequence))


def make_seed_sequence(kind: type, state: "dict[str, Any]", unseeded: bool) -> object:
    if unseeded:
        state = state | {"entropy": None if is_forked() else note_entropy(state["entropy"])}
    return kind(**state)


def reduce_bit_generator(bits: "Any", reducers: "Reducers") -> "Reduced | None":
    if not is_unseeded(bits._seed_seq):
        return None
    return make_unseeded_bits, (type(bits), bits._seed_seq, bits.state)


def make_unseeded_bits(kind: type, sequence: object, state: object) -> object:
    bits = kind(sequence)
    if not is_forked():
        bits.state = state
    return bits


def reduce_generator(generator: "Any", reducers: "Reducers") -> "Reduced":
    return type(generator), (generator.bit_generator,)


def reduce_random_state(generator: "Any", reducers: "Reducers") -> "Reduced | None":
    if generator is sys.modules["numpy.random"].mtrand._rand:
        return modules.find, ("numpy.random.mtrand", "_rand")
    if not is_unseeded(generator._bit_generator._seed_seq):
        return None
    return make_unseeded_state, (type(generator), generator._bit_generator, generator.get_state(legacy=False))


def make_unseeded_state(kind: type, bits: object, state: object) -> object:
    generator = kind(bits)
    if not is_forked():
        generator.set_state(state)
    return generator
