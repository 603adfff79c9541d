"""The largest input that is accepted: far above real use, so that a mistake fails quickly."""

from jaxgrowth.errors import DataError

MAX_ROWS = 100_000_000
MAX_TEXT_BYTES = 4 * 2**30
MAX_VISITS_PER_CHILD = 20_000
MAX_LEVELS = 1_000
MAX_AGES = 3_000


def require_within(count: int, limit: int, subject: str, unit: str, advice: str) -> None:
    if count > limit:
        raise DataError(f"{subject} has {count:,} {unit}, and the limit is {limit:,}. {advice}")


def require_rows(count: int, subject: str) -> None:
    require_within(count, MAX_ROWS, subject, "rows", "Split it, by study for example.")
