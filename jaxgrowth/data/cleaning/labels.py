"""Value labels, which name a column's codes and never replace a number with a word."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxgrowth.data import values
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.options import DATE_ROLES, NUMBER_ROLES, OR_TRUST, spelled
from jaxgrowth.data.standards import codes as coded
from jaxgrowth.errors import DataError

_NO_ANSWER = re.compile(
    r"\b(do(es)? ?n.?t know|dk|n/?a|refus|missing|unknown|declin|flagged|inconsistent|sait pas"
    r"|no sabe|not (appl|ask|avail|done|known|meas|pres|record|stated|weigh)|no (answer|resp))",
    re.IGNORECASE,
)
_MOST_LEVELS = 10


def apply(records: Records) -> None:
    """Name the codes of the columns that are categories. Ids, dates and numbers keep theirs."""
    frame, options = records.frame, records.options
    numbers = options.columns(NUMBER_ROLES)
    for name, labels in records.labels.items():
        if name not in frame.columns or name in (*options.id, *options.columns(DATE_ROLES)):
            continue
        if name not in numbers:
            is_coded = name in options.columns(["sex", "position", "oedema"])
            frame[name] = (
                as_categories(frame[name], labels) if is_coded else named(frame[name], labels)
            )
        elif not options.trust_values:
            _refuse_no_answers(frame[name], labels)
    if options.male is not None and options.sex in records.labels:
        by_code = {values.text_of(k): v for k, v in _names(records.labels[options.sex]).items()}
        boys = by_code.get(values.text_of(options.male), options.male)
        if boys != options.male and coded.names_girls(str(boys)) and not options.trust_values:
            raise DataError(
                f"male={options.male!r} is the code that {options.sex!r} labels {boys!r}. "
                f"Leave male out, and the labels are used. {OR_TRUST}"
            )
        records.options = replace(options, male=boys)


def named(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """Categories where most codes have labels. A scale with a label or two stays numbers."""
    present = column.dropna().unique().tolist()
    bare = [code for code in present if code not in labels]
    if len(bare) < len(present) / 2 or not values.is_numeric(column):
        return as_categories(column, labels)
    if not any(_NO_ANSWER.search(labels.get(code, "")) for code in present):
        return column
    # A code for "don't know" must not enter a slope. As a word, it is a level or is refused.
    words = as_categories(column, labels)
    return words if len(bare) <= _MOST_LEVELS else words.astype(object)


def as_categories(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """A category for each code that occurs, in the codes' order."""
    categories = column.mask(column.isin([""])).astype("category")
    shown = _names({code: code for code in categories.cat.categories} | dict(labels))
    return categories.cat.rename_categories([shown[code] for code in categories.cat.categories])


def _names(labels: Mapping[Any, Any]) -> dict[Any, str]:
    """A name for each code. Two codes with one label stay two."""
    texts = {code: values.text_of(label) or values.text_of(code) for code, label in labels.items()}
    uses = Counter(texts.values())
    return {
        code: text if uses[text] == 1 else f"{text} ({values.text_of(code)})"
        for code, text in texts.items()
    }


def _refuse_no_answers(column: pd.Series, labels: Mapping[Any, str]) -> None:
    for code, label in labels.items():
        if _NO_ANSWER.search(label) and (rows := column.isin([code]).to_numpy()).any():
            shown = values.text_of(code)
            raise DataError(
                f"{shown} in {values.first_row(column, rows)} is labelled {label!r}. If it means "
                f"missing, pass {spelled('missing', [f'{column.name}={shown}'])}. {OR_TRUST}"
            )
