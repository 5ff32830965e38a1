"""`frozen` gives what `dataclass(frozen=True)` does."""

import dataclasses
import pickle
from dataclasses import KW_ONLY, FrozenInstanceError, dataclass, field
from functools import partial

import pytest

from sparsec.frozen import frozen


def classes(decorator):
    @decorator(slots=True)
    class Base:
        name: str
        note: str = field(default="", compare=False, repr=False)

    @decorator()
    class Derived(Base):
        size: int = 1
        _: KW_ONLY
        items: tuple = field(default_factory=tuple)
        double: int = field(init=False)

        def __post_init__(self):
            object.__setattr__(self, "double", 2 * self.size)

    return Base, Derived


def observed(decorator):
    Base, Derived = classes(decorator)
    made = [Derived("a"), Derived("a", "x"), Derived("a", size=3, items=(1,)), Base("a"), Base("b")]
    made.append(dataclasses.replace(made[0], size=3, items=(1,)))
    return list(map(repr, made)), list(map(hash, made)), [[a == b for a in made] for b in made]


def test_it_makes_compares_and_shows_as_a_dataclass_does():
    assert observed(frozen) == observed(partial(dataclass, frozen=True))


def test_it_refuses_what_a_dataclass_refuses():
    _, Derived = classes(frozen)
    with pytest.raises(FrozenInstanceError):
        Derived("a").size = 2
    with pytest.raises(TypeError, match=r"Derived.__init__\(\) takes"):
        Derived("a", "", 1, ())


@frozen(slots=True)
class Pair:
    first: int
    second: int

    def __repr__(self):
        return "pair"


def test_it_keeps_a_method_of_the_class_and_can_be_pickled():
    assert repr(Pair(1, 2)) == "pair"
    assert pickle.loads(pickle.dumps(Pair(1, 2))) == Pair(1, 2)


def test_its_pickles_hold_what_those_of_a_dataclass_do():
    ours, theirs = (
        classes(decorator)[0]("a", "x") for decorator in (frozen, partial(dataclass, frozen=True))
    )
    assert ours.__getstate__() == theirs.__getstate__()


def test_it_can_leave_comparing_and_showing_to_the_base():
    @frozen(eq=False, repr=False)
    class Unique:
        name: str

    assert len({Unique("a"), Unique("a")}) == 2
    assert "name" not in repr(Unique("a"))
