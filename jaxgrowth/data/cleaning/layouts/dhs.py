"""The columns of the Demographic and Health Surveys, which hold whole numbers and codes."""

from jaxgrowth.data import names, values
from jaxgrowth.data.cleaning.records import Records

_FIRST_CODE = 9990  # not present, refused, flagged and the like


def decode(records: Records) -> None:
    """Bring scores, weights and lengths to their usual units, and blank DHS's codes."""
    frame, options = records.frame, records.options
    if not names.is_dhs(frame.columns):
        return
    # A unit or a divisor that the user gives is applied instead.
    divisors = {
        **dict.fromkeys(names.DHS_SCORES, 100),
        **dict.fromkeys(names.DHS["weight"], 10 if options.weight_unit == "kg" else 1),
        **dict.fromkeys(names.DHS["length"], 10 if options.length_unit == "cm" else 1),
        **({names.key(options.outcome): 1} if options.outcome_divisor else {}),
    }
    done = []
    for name, column in frame.items():
        key = names.key(name)
        if key in names.DHS["position"]:
            frame[name] = values.without_codes(column, [0, 9])  # not measured, and missing
        elif key in divisors and values.is_numeric(column):
            numbers = column.astype(float)
            if (numbers.dropna() % 1 == 0).all():  # else someone has converted them already
                older_code = key in names.DHS["weight"] and (numbers == 999)
                frame[name] = numbers.mask((numbers >= _FIRST_CODE) | older_code) / divisors[key]
                done.append(f"{name} / {divisors[key]}")
    if done:
        records.notes.append(f"Read DHS's columns, less its codes for missing: {', '.join(done)}.")
