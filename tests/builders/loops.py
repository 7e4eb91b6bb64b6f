"""Generators for the tests of --parallel-loop. Each takes a folder that holds `a.tar` and `rows.csv`."""

import contextlib
import csv
import ctypes
import functools
import itertools
import os
import random
import tarfile
import tempfile

import numpy as np

N = 6
QUALIFY, SERIAL = [], []


def qualifies(function):
    QUALIFY.append(function)
    return function


def serial(cause):
    return lambda function: SERIAL.append((function, cause)) or function


@qualifies
def enumerate_zip_and_continue(folder):
    names = dict(enumerate("abcdef"))
    for at, (n, name) in enumerate(zip(range(N), names.values(), strict=True)):
        if n == 2:
            continue
        yield at, (name, names[n])


@qualifies
def rows_of_an_open_file(folder):
    with open(folder / "rows.csv") as file:
        rows = csv.DictReader(file)
        for row in rows:
            row["twice"] = row.pop("n") * 2
            yield row["twice"], row
    assert file.closed


@qualifies
def nested_loops_with_their_own_state(folder):
    for n in range(N):
        total, seen, rng = 0, set(), np.random.default_rng(n)
        for m in range(n):
            if m == 4:
                break
            total += m
            seen.add(m)
            yield f"{n} {m}", (total, sorted(seen), rng.random())


@qualifies
def assigned_in_every_branch_that_runs(folder):
    for n in range(N):
        if n % 2 == 0:
            kind = "even"
        elif n % 2 == 1:
            kind = "odd"
        yield n, kind


def members(path):
    with tarfile.open(path, "r|") as archive:
        for member in archive:
            yield member.name, archive.extractfile(member)


@qualifies
def members_of_a_streamed_archive(folder):
    for name, file in members(folder / "a.tar"):
        yield name, file.read()


@qualifies
def a_loop_in_each_branch(folder, *more, first=False, **others):
    if first:
        for n in range(N):
            yield n, "first"
        return
    try:
        for n in range(N):
            yield n, (more, others)
    finally:
        first = None


@qualifies
def handing_over(folder):
    with open(folder / "rows.csv"):
        yield from passing_on(folder)


def passing_on(folder):
    for key, value in enumerate_zip_and_continue(folder):  # noqa: UP028
        yield key, value


@functools.cache
def cached_square(n):
    return n * n


@qualifies
def caches_and_temporary_files(folder):
    for n in range(N):
        with tempfile.TemporaryDirectory() as scratch:
            with open(f"{scratch}/x", "w") as file:
                file.write(str(cached_square(n % 2)))
            with open(f"{scratch}/x") as file, open(folder / "log", "a") as log:
                log.write(".")
                yield n, file.read()


class Base:
    def name(self, n):
        return f"n{n}"


class Derived(Base):
    __scale = 3

    def name(self, n):
        return "wrong"

    def generate(self, offset):
        def inner():
            for n in range(N):
                yield n, self.__scale + offset

        for n, value in list(inner()):
            yield super().name(n), (value, Derived.__scale)

    def closure(self, offset):
        def inner():
            for n in range(N):
                yield n, self.__scale + offset

        return inner()


@qualifies
def super_and_private_names(folder):
    return Derived().generate(1)


@qualifies
def a_closure(folder):
    return Derived().closure(1)


@serial(r"`count` is carried from one iteration to the next \(loops.py, line \d+\)")
def a_counter(folder):
    count = 0
    for n in range(N):
        yield count, n
        count += 1  # noqa: SIM113


@serial("change `seen`")
def a_set_of_ids(folder):
    seen = set()
    for n in range(N):
        if n % 3 not in seen:
            seen.add(n % 3)
            yield n, n


class Counting:
    count = 0

    def advance(self):
        self.count += 1
        return self.count

    def generate(self):
        for n in range(N):
            yield n, self.advance()


@serial("its iterations change `")
def an_attribute_changed_by_a_helper(folder):
    return Counting().generate()


@serial("change `counter`")
def an_object_made_before_the_loop(folder):
    counter = Counting()
    for n in range(N):
        yield n, counter.advance()


@serial("change `total`")
def a_nonlocal(folder):
    total = 0

    def add(n):
        nonlocal total
        total += n
        return total

    for n in range(N):
        yield n, add(n)


@serial("change `lists`")
def an_alias_made_by_a_call(folder):
    lists = [[], []]
    for n in range(N):
        shortest = min(lists, key=len)
        shortest.append(n)
        yield n, list(shortest)


@serial("`last` is read by an iteration that has not set it")
def a_value_from_an_earlier_iteration(folder):
    for n in range(N):
        if n % 3 == 0:
            last = n
        yield n, last


@serial("`last` is carried")
def the_same_with_errors_hidden(folder):
    for n in range(N):
        if n % 3 == 0:
            last = n
        with contextlib.suppress(Exception):
            yield n, last


@serial("`n` is set in the loop and read after it")
def read_after_the_loop(folder):
    for n in range(N):
        yield n, n
    print(n)


@serial("`n` is set in the loop and read by a function outside it")
def read_by_an_earlier_function(folder):
    def current():
        return n

    for n in range(N):
        yield n, current()


@serial("share the file or iterator `file`")
def a_shared_file(folder):
    with open(folder / "rows.csv") as file:
        for line in file:
            yield line, next(file, None)


@serial("share `ids`, which holds a file or an iterator")
def a_shared_iterator(folder):
    ids = {"next": itertools.count()}
    for n in range(N):
        yield list(itertools.islice(ids["next"], 1))[0], n  # noqa: RUF015


@serial("use the random state")
def global_random_state(folder):
    random.seed(1)
    for n in range(N):
        yield n, random.random()


@serial("use the random state")
def random_state_in_a_library(folder):
    np.random.seed(1)
    for n in range(N):
        yield n, hidden_draw()


def hidden_draw():
    return getattr(np, "ran" + "dom").standard_normal()


@serial("share `rng`, which holds a Generator")
def a_shared_random_generator(folder):
    rng = np.random.default_rng(1)
    for n in range(N):
        yield n, rng.exponential()


@serial("other examples after others than on its own")
def state_that_cannot_be_seen(folder):
    ctypes.CDLL(None).srand(1)
    for n in range(N):
        yield n, ctypes.CDLL(None)["rand"]()


@serial("write .*scratch and read it back")
def one_scratch_file(folder):
    for n in range(N):
        (folder / "scratch").write_text(str(n))
        yield n, (folder / "scratch").read_text()


@serial("`break` lets one iteration end the loop")
def ending_early(folder):
    for n in itertools.count():
        if n == N:
            break
        yield n, n


@serial("an error that it catches would end the loop")
def ending_at_an_error(folder):
    with contextlib.suppress(ZeroDivisionError):
        for n in range(N):
            yield n, 1 / (n - 3)


@serial("also yields outside the loop")
def two_loops(folder):
    for n in range(N):
        yield n, n
    for n in range(N):
        yield -n, n


@serial("change their items, which hold objects that other code can see")
def one_item_twice(folder):
    for n, row in enumerate([{"uses": 0}, {"uses": 0}] * 3):
        row["uses"] += 1
        yield n, row["uses"]


@serial("an item can't be handed to a worker")
def lazy_groups(folder):
    for key, group in itertools.groupby(iter(range(N)), lambda n: n // 2):
        yield key, list(group)


@serial("an item can't be handed to a worker")
def a_late_item_that_cannot_be_pickled(folder):
    for n, make in ((n, (lambda: 1) if n == 3 else int) for n in range(N)):
        yield n, make()


@serial("would not equal the one that the loop can see")
def items_that_count_by_identity(folder):
    kinds = [Base(), Base()]
    for n, kind in ((n, kinds[n % 2]) for n in range(N)):
        yield n, kind is kinds[0]


def unpacked(folder):
    for n in range(N):
        (folder / "current").write_text(str(n))
        yield folder / "current"
        os.remove(folder / "current")


@serial("files that are written as it goes")
def items_that_do_not_last(folder):
    for path in unpacked(folder):
        yield path.read_text(), 0


@serial("listing its items changes `place`")
def an_iterator_that_sets_state(folder):
    place = {}
    for n in map(functools.partial(place.__setitem__, "at"), range(N)):
        yield place["at"], n


@serial("listing its items changes `place`")
def an_iterator_that_sets_state_late(folder):
    place = {}
    for n in filter(lambda n: n < 3 or not min([place]).update(at=n), iter(range(N))):
        yield n, dict(place)


@serial("a while loop")
def a_while_loop_behind_a_hand_over(folder):
    yield from counting_down(N)


def counting_down(n):
    while n := n - 1:
        yield n, n
