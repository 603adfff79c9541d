"""Ages that count from 0 at birth, from an age column or from dates."""

from dataclasses import replace

import numpy as np

from jaxgrowth.data import names, values
from jaxgrowth.data.cleaning import dates, guards
from jaxgrowth.data.cleaning.layouts import details
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.options import DATE_ROLES, spelled
from jaxgrowth.errors import DataError, listing


def settle(records: Records, *, scored: bool, recognised: bool = False) -> None:
    """Leave such ages in the age column. Where they will be `scored`, a doubt is a refusal."""
    options = records.options
    if options.named(DATE_ROLES):
        _from_dates(records)
    elif options.age is None:
        raise DataError(
            f"Name the age column, as in {spelled('age', 'agedays')}, or birth_date and "
            f"visit_date. The columns are: {listing(records.frame.columns, 20)}."
        )
    elif options.age_unit is None:
        raise DataError(
            f"Say whether {options.age!r} is in days, weeks, months or years, as in "
            f"{spelled('age_unit', 'days')}."
        )
    ages, unit = records.frame[records.options.age], records.options.age_unit or ""
    records.notes += guards.check_age_range(ages, unit, options.trust_values)
    if not options.named(DATE_ROLES):
        _settle_whole_units(records, scored)
        _settle_origin(records, scored or recognised)


def _settle_whole_units(records: Records, scored: bool) -> None:
    """A child of 2 completed months is 2.5 months old on average, and 1.5 cm longer for it."""
    options = records.options
    if options.whole_ages == "exact" or (options.whole_ages is None and not scored):
        return
    ages = values.floats(records.frame[options.age])
    if options.whole_ages == "completed":
        records.frame[options.age] = ages + 0.5 * ((ages % 1 == 0) & (ages >= 0))
        records.notes.append(f"Added a half to the ages in completed {options.age_unit}.")
        return
    seen = values.sample(ages)
    seen = seen[(seen > 0) & np.isfinite(seen)]
    if options.age_unit == "days" or not len(seen) or (seen % 1 == 0).mean() < 0.9:
        return
    doubt = (
        f"The ages in {options.age!r} are whole {options.age_unit}. If they are completed "
        f"{options.age_unit}, the children are older than they seem, and their scores too high: "
        f"pass {spelled('whole_ages', 'completed')}. If they are exact or rounded to the nearest, "
        f"pass {spelled('whole_ages', 'exact')}. Dates or ages in days are better than either."
    )
    if options.age_unit != "weeks" and not options.trust_values:
        raise DataError(doubt)
    records.notes.append(f"{doubt} Ages were used as they stand.")


def _settle_origin(records: Records, matters: bool) -> None:
    options = records.options
    if options.birth_day == 1:
        ages = values.floats(records.frame[options.age])
        records.frame[options.age] = ages - 1 / DAYS_PER_UNIT[str(options.age_unit)]
        records.frame[options.age] = values.whole_as_integers(records.frame[options.age])
        records.notes.append("Took one day from every age, so that birth is day 0.")
    elif options.birth_day is None and _may_count_from_one(records):
        doubt = (
            f"The youngest age in {options.age!r} is day 1, and ki studies often count birth as "
            f"day 1. Pass {spelled('birth_day', 1)} if this one does, or else "
            f"{spelled('birth_day', 0)}."
        )
        if matters:
            raise DataError(doubt)
        records.notes.append(f"{doubt} Ages were used as they stand.")


def _may_count_from_one(records: Records) -> bool:
    if names.key(records.options.age) != "agedays":
        return False
    ki_style = any(names.key(name) == "subjid" for name in records.frame.columns)
    return ki_style and np.min(records.days, where=records.days >= 0, initial=np.inf) == 1


def _from_dates(records: Records) -> None:
    frame, options = records.frame, records.options
    if options.birth_date is None or options.visit_date is None:
        raise DataError("Age from dates needs both birth_date and visit_date.")
    if options.birth_day == 1 or options.whole_ages == "completed":
        raise DataError("birth_day and whole_ages apply to an age column, and not to dates.")
    born, seen = dates.birth_and_visit(
        frame[options.birth_date], frame[options.visit_date], options
    )
    born = details.settle(records, options.birth_date, born, seen)
    unit = options.age_unit or "days"
    name = options.age or f"age_{unit}"
    records.put(name, (seen - born) / DAYS_PER_UNIT[unit])
    records.options = replace(options, age=name, age_unit=unit)
    records.notes.append(f"Computed {name} from {options.birth_date} and {options.visit_date}.")
