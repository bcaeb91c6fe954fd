"""Says which rows of a table are lost, doubled, wrong or torn from their transaction.

A row is a tuple that starts with its key.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple


@dataclass
class Version:
    # None while the source does not have the key.
    row: tuple | None
    # Its commit fell between these two moments.
    sent: float
    confirmed: float = math.inf


class History:
    """Every version that the source has had of each key."""

    def __init__(self):
        self._versions = defaultdict(lambda: [Version(None, -math.inf, -math.inf)])

    def add(self, key, row, sent):
        self._versions[key].append(version := Version(row, sent))
        return version

    def withdraw(self, keys):
        """The last version of each of these keys was never committed."""
        for key in keys:
            self._versions[key] = self._versions[key][:-1]

    def latest(self, key):
        return self._versions[key][-1].row

    def _during(self, key, start, end):
        """The newest comes first, and the last is the one that the key surely had before."""
        for version in reversed(self._versions[key]):
            if version.sent <= end:
                yield version
            if version.confirmed < start:
                break

    def between(self, key, start, end):
        """What a query for the key could have returned at some moment of that time."""
        return {version.row for version in self._during(key, start, end)}

    def moments(self, keys, start, end):
        """Each state that these keys had in that time. The versions of one transaction are those sent together."""
        rows, commits = {}, defaultdict(dict)
        for key in keys:
            *later, first = self._during(key, start, end)
            rows[key] = first.row
            for version in later:
                commits[version.sent][key] = version.row
        yield rows
        for sent in sorted(commits):
            yield (rows := rows | commits[sent])


class Damage(NamedTuple):
    kind: str
    key: int | tuple
    row: tuple | None
    allowed: set


def judge(rows, allowed):
    """`allowed` has the rows that may stand for each key, with None if the key may be missing."""
    found = defaultdict(list)
    for row in rows:
        found[row[0]].append(row)
    damage = []
    for key in found.keys() | allowed.keys():
        right, present = allowed.get(key, {None}), found.get(key, [])
        if not present and None not in right:
            damage.append(Damage("lost", key, None, right))
        damage += [Damage("doubled", key, row, right) for row in present[1:]]
        damage += [Damage("wrong", key, row, right) for row in set(present) - right]
    return damage


def judge_refresh(rows, before, possible):
    return judge(rows, possible)


def judge_merge(rows, before, possible):
    """A merge deletes nothing, so where the source lacks a key the table must be as it was."""
    kept = {row[0]: row for row in before}
    return judge(rows, {key: {row or kept.get(key) for row in versions} for key, versions in possible.items()})


def judge_deletes(rows, before, possible):
    """A row may go only if the source lacked it at some moment, and must go if it did throughout."""
    kept = {row[0]: row for row in before}
    return judge(rows, {key: {row and kept.get(key) for row in versions} for key, versions in possible.items()})


def judge_append(rows, before, possible):
    now, earlier = Counter(rows), Counter(before)
    gone = [Damage("lost", row[0], None, {row}) for row in (earlier - now).elements()]
    return gone + judge((now - earlier).elements(), possible)


def judge_flagged(rows, before, possible):
    """Each row ends with its flag. A row that the source lacks must stay as it was, with the flag set."""
    kept = {row[0]: row[:-1] for row in before}

    def copy_of(key, row):
        return (*row, False) if row else (*kept[key], True) if key in kept else None

    return judge(rows, {key: {copy_of(key, row) for row in versions} for key, versions in possible.items()})


def judge_one_moment(judge_rows, rows, before, moments):
    """All rows must be right for the same moment. Otherwise those that differ from the closest one are torn."""
    closest = None
    for moment in moments:
        these, earlier = ([row for row in each if row[0] in moment] for each in (rows, before))
        damage = judge_rows(these, earlier, {key: {row} for key, row in moment.items()})
        if not damage:
            return []
        closest = min(closest or damage, damage, key=len)
    return [each._replace(kind="torn") for each in closest]


def judge_state(judge_rows, rows, before, history, keys, period, *, is_one_moment):
    """`period` is the time in which the source was read."""
    possible = {key: history.between(key, *period) for key in keys}
    damage = judge_rows(rows, before, possible)
    if damage or not is_one_moment:
        return damage
    changing = [key for key, versions in possible.items() if len(versions) > 1]
    return judge_one_moment(judge_rows, rows, before, history.moments(changing, *period))


def judge_copy(rows, original):
    """For rows that must be exactly those of another reading."""
    now, right = Counter(rows), Counter(original)
    extra = [Damage("doubled" if row in right else "wrong", row[0], row, set()) for row in (now - right).elements()]
    altered = {damage.key for damage in extra if damage.kind == "wrong"}
    return extra + [Damage("lost", row[0], None, {row}) for row in (right - now).elements() if row[0] not in altered]


def judge_slots(confirmed, published):
    """Each gives a place in the log by slot. A slot that is behind holds log, and one that is ahead has lost some."""
    return [
        f"{name} is at {confirmed.get(name)}, and the published position is {published.get(name)}"
        for name in sorted(confirmed.keys() | published.keys())
        if confirmed.get(name) != published.get(name)
    ]
