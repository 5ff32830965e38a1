"""Turns a seed into a script and a way to run it: a plain call, bound, or under a random schedule."""

from functools import partial

from support import forms, loops, recurrences
from support.bindings import Binding
from support.schedules import Trial
from support.scripts import script_case

FAMILIES = {"forms": forms.FAMILIES, "recurrences": recurrences.FAMILIES, "loops": loops.FAMILIES}
WAYS = (None, Binding, None, Trial)  # each count of families is odd, so every family meets every way


def case_of(kind, seed, plain_call=False):
    families = FAMILIES[kind]
    return script_case(seed, families[seed % len(families)], plain_call, poison=0.12 * (kind == "forms"))


def rehearsal(kind, seed):
    way = WAYS[seed % len(WAYS)]
    case = case_of(kind, seed, plain_call=way is not None)
    return way(seed, case) if way else case


REHEARSALS = {kind: partial(rehearsal, kind) for kind in FAMILIES}
