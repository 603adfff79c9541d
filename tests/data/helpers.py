"""What the tests of reading share, beside their fixtures."""

import pytest

import jaxgrowth as jg

WEIGHT = {"outcome": "zwei", "sex": "sex", "weight": "weight"}
LENGTH = {"outcome": "zlen", "sex": "sex", "length": "length"}
DATED = {"age": None, "age_unit": None, "birth_date": "born", "visit_date": "seen"}


def refused(match):
    return pytest.raises(jg.DataError, match=match)


def accounted(cohort):
    """The input rows that were used, merged or dropped, each as often as it was."""
    gone = cohort.audit.query("action != 'noted'")["row"]
    return sorted([*cohort.visits.index, *gone])


def reasons(cohort):
    return dict(zip(cohort.audit["row"], cohort.audit["reason"]))
