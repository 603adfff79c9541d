import datetime as dt

import numpy as np
import pandas as pd
import pytest

from tests.data.helpers import DATED, refused

FORMS = [
    *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%B %d, %Y", "%Y%m%d", "%F %H:%M"),
    *("%d%b%Y", "%d%b%Y %H:%M:%S", "%d%b%y:%H:%M:%S", "%d-%b-%Y", "%Y%j", "%A, %d %B %Y", "%d%m%Y"),
]


@pytest.mark.parametrize("form", FORMS)
def test_ages_from_dates(form, visits, read, assert_clean):
    assert_clean(read(visits, **DATED))
    for name in ("born", "seen"):
        visits[name] = visits[name].dt.strftime(form)
    assert_clean(read(visits, **DATED | {"age_unit": "months"}))


def test_dates_that_could_be_day_or_month_first(read):
    frame = pd.DataFrame({"id": 1, "b": "01/02/2020", "v": ["01/03/2020", "02/03/2020"], "z": 0.0})
    dated = {"age": None, "birth_date": "b", "visit_date": "v"}
    with refused("01/02/2020.*--date-order dmy"):
        read(frame, **dated)
    assert read(frame, **dated, date_order="dmy").ages.tolist() == [29, 30]
    assert read(frame, **dated, date_order="mdy").ages.tolist() == [1, 32]
    with refused("'31/02/2020' in row 0 .* not a date"):
        read(frame.assign(v="31/02/2020"), **dated, date_order="dmy")
    with refused("day counts"):
        read(frame.assign(b=43831), **dated)


@pytest.mark.parametrize(
    ("first_day", "unit"),
    [("1899-12-30", "D"), ("1960-01-01", "s"), ("1960-01-01", "ms"), ("1582-10-14", "s")],
)
def test_dates_exported_as_counts(first_day, unit, visits, read, assert_clean):
    for name in ("born", "seen"):
        spans = visits[name].to_numpy(f"datetime64[{unit}]") - np.datetime64(first_day)
        visits[name] = spans.astype(int)
    assert_clean(read(visits, **DATED))


def test_years_of_two_digits_are_never_in_the_future(read):
    frame = pd.DataFrame({"id": [1], "born": "30DEC68", "seen": "02JAN69", "z": 0.0})
    assert read(frame, **DATED).ages.tolist() == [3]


def half_converted(dates, shown):
    """Day-first text, after a spreadsheet that expects the month first has opened it."""
    return [
        shown(dt.datetime(d.year, d.day, d.month)) if d.day <= 12 else f"{d:%d/%m/%Y}"
        for d in dates
    ]


@pytest.mark.parametrize(
    ("suffix", "shown"),
    [("xlsx", lambda d: d), ("csv", "{:%Y-%m-%d}".format), ("csv", "{:%d-%b-%y}".format)],
)
def test_dates_that_a_spreadsheet_half_converted(
    suffix, shown, visits, read, assert_clean, tmp_path
):
    for name in ("born", "seen"):
        visits[name] = half_converted(visits[name], shown)
    path = tmp_path / f"visits.{suffix}"
    (visits.to_excel if suffix == "xlsx" else visits.to_csv)(path, index=False)
    for order in (None, "dmy"):
        with refused("swapped their day and month.*--converted-dates swap"):
            read(path, **DATED, date_order=order)
    assert_clean(read(path, **DATED, converted_dates="swap"))


def test_a_birth_date_that_was_converted_among_visits_that_were_not(read):
    frame = pd.DataFrame(
        {"id": 1, "born": dt.datetime(2021, 5, 1), "seen": ["20/06/2021", "25/07/2021"], "z": 0.0}
    )
    with refused("column 'born'.*--converted-dates keep"):
        read(frame, **DATED)
    assert read(frame, **DATED, converted_dates="swap").ages.tolist() == [166, 201]
    assert read(frame, **DATED, converted_dates="keep").ages.tolist() == [50, 85]


def test_true_dates_among_text_are_not_taken_for_converted_ones(visits, read, assert_clean):
    visits["seen"] = [d if k % 2 else f"{d:%d/%m/%Y}" for k, d in enumerate(visits["seen"])]
    assert_clean(read(visits, **DATED))


def test_a_date_can_be_a_code_for_missing(visits, read):
    visits.loc[3, "seen"] = pd.Timestamp("1900-01-01")
    cohort = read(visits, **DATED, missing="1900-01-01")
    assert cohort.audit.to_numpy().tolist() == [[3, "dropped", "missing or infinite age"]]
