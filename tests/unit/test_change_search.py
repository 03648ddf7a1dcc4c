"""The searches for a change and for a commit, over made-up predicates."""

from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from compilecheck.search import carriers, history
from compilecheck.search.carriers import CarrierSearch, Effect, Tried


class Build:
    """The difference needs all of `needed`. A key of `partners` raises unless its value comes along."""

    def __init__(self, needed, partners=(), broken=()):
        self.needed, self.partners, self.broken = set(needed), dict(partners), set(broken)
        self.asked = set()

    @property
    def trials(self):
        return len(self.asked)

    def ask(self, chosen, upcoming=()):
        self.asked.add(frozenset(chosen))
        if self.broken & set(chosen):
            return Tried(Effect.UNKNOWN)
        if lonely := [each for each in chosen if self.partners.get(each, each) not in chosen]:
            return Tried(Effect.UNKNOWN, missing=[self.partners[lonely[0]]], suspects=lonely[:1])
        return Tried(Effect.CARRIES if self.needed <= set(chosen) else Effect.NONE)


def search_in(build, count=200):
    return CarrierSearch(build, deque(carriers.in_groups(range(count), 8, 48)))


@given(st.integers(0, 199), st.sets(st.integers(0, 199), max_size=5))
def test_one_change_is_found_among_others_that_break_the_build(wanted, broken):
    assert search_in(Build([wanted], broken=broken - {wanted})).next_carrier(100) == [wanted]


@given(st.sets(st.integers(0, 7), min_size=1, max_size=4))
def test_changes_that_work_only_together_are_found_with_nothing_else(needed):
    assert set(search_in(Build(needed)).next_carrier(100)) == needed


def test_a_likely_change_costs_few_trials():
    build = Build([5])
    assert search_in(build).next_carrier(100) == [5] and build.trials <= 6


def test_the_likeliest_change_does_not_wait_for_the_repair_of_its_group():
    build = Build([0], partners={1: 150}, broken=[2])
    assert search_in(build).next_carrier(100) == [0] and build.trials == 2


def test_two_changes_that_need_only_each_other_are_left_out():
    assert carriers.smallest(Build([1], partners={0: 2, 2: 0}), [0, 1, 2], likeliest=0) == [1]


def test_the_partner_that_an_error_asks_for_comes_along():
    assert set(search_in(Build([3], partners={3: 150, 1: 170})).next_carrier(100)) == {3, 150}


def test_a_change_that_cannot_be_moved_is_neither_named_nor_cleared():
    search = search_in(Build([3], broken=[3]))
    assert search.next_carrier(100) is None
    assert search.cleared == set(range(200)) - {3}


def test_a_search_goes_on_where_it_was_paused():
    build = Build([199])
    search = search_in(build)
    assert search.next_carrier(2) is None and build.trials == 2
    assert search.next_carrier(100) == [199]


def narrowed(culprit, broken, width):
    def probe(positions):
        effects = {True: Effect.CARRIES, False: Effect.NONE}
        return [Effect.UNKNOWN if each in broken else effects[each >= culprit] for each in positions]

    return history.narrow(probe, 200, width, most=24)


@given(st.integers(1, 200), st.sets(st.integers(1, 199), max_size=20), st.integers(1, 4))
def test_only_commits_that_cannot_run_are_left_beside_the_culprit(culprit, broken, width):
    low, high = narrowed(culprit, broken, width)
    assert low < culprit <= high and set(range(low + 1, high)) <= broken


def test_a_long_stretch_that_cannot_run_is_stepped_over():
    assert narrowed(170, set(range(40, 160)), 1) == (169, 170)
