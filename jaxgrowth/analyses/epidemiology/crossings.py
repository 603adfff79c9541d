"""Episodes under a threshold, and the spells at risk between them, from children's visits.

The definitions follow Mertens and colleagues (Nature, 2023). Ages are in the cohort's unit.
"""

from typing import NamedTuple

import numpy as np

from jaxgrowth.data.cohort import Cohort

SLACK = 1e-9  # for what a change of unit leaves just short of a limit


class Found(NamedTuple):
    """An entry for each episode, in order of child and age."""

    child: np.ndarray
    onset: np.ndarray
    end: np.ndarray
    recovered: np.ndarray
    at_entry: np.ndarray
    """It was under way at the child's first visit."""
    relapse: np.ndarray
    visit: np.ndarray
    """The position of its first low visit."""


class Spells(NamedTuple):
    """An entry for each stretch of age in which a child is at risk."""

    child: np.ndarray
    begin: np.ndarray
    end: np.ndarray
    onset: np.ndarray
    """It ends in an episode, and not at the child's last visit."""
    after_recovery: np.ndarray


def find_episodes(cohort: Cohort, threshold: float, recovery: float) -> Found:
    """A child has recovered once it stays at or over the threshold for the time `recovery`."""
    ages, low = cohort.ages, cohort.values < threshold
    before = np.roll(low, 1)
    before[cohort.first] = False
    # So a child's crossings alternate, and the first is downward.
    visit = np.flatnonzero(low != before)
    child = cohort.child[visit]
    at_entry, final = visit == cohort.first[child], ages[cohort.last[child]]
    age = np.where(at_entry, ages[visit], (ages[visit - 1] + ages[visit]) / 2)
    is_first, is_last = np.diff(child, prepend=-1) != 0, np.diff(child, append=-1) != 0
    lasting = ~low[visit] & (np.where(is_last, final, np.roll(age, -1)) - age >= recovery - SLACK)
    starts = is_first | np.roll(lasting, 1)
    end, recovered = final[starts], np.zeros(np.count_nonzero(starts), bool)
    ended = (np.cumsum(starts) - 1)[lasting]
    end[ended], recovered[ended] = age[lasting], True
    own = at_entry[starts], ~is_first[starts], visit[starts]
    return Found(child[starts], age[starts], end, recovered, *own)


def spells_at_risk(cohort: Cohort, found: Found, recovery: float) -> Spells:
    """First, one for each child from its first visit. Then one after each recovery."""
    count, after = cohort.n_children, np.flatnonzero(found.recovered)
    child = np.append(np.arange(count), found.child[after])
    begin = np.append(cohort.ages[cohort.first], found.end[after] + recovery)
    following = np.append(np.searchsorted(found.child, np.arange(count)), after + 1)
    ends_low = np.concatenate([found.child, [-1]])[following] == child
    end = np.where(ends_low, np.append(found.onset, 0)[following], cohort.ages[cohort.last[child]])
    onset = ends_low & ~np.append(found.at_entry, False)[following]
    return Spells(child, np.minimum(begin, end), end, onset, np.arange(len(child)) >= count)
