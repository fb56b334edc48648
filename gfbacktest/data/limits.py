"""Size limits on input, checked before it can exhaust time or memory."""

from gfbacktest.errors import UserError

MAX_FILE_BYTES = 2_000_000_000  # of a zip, once unzipped
MAX_WORKBOOK_BYTES = 500_000_000  # once unzipped
MAX_FILE_CELLS = 160_000_000  # rows x columns of one file: 3,000 tickers x 25 years x 8 columns
MAX_RAGGED_CELLS = 50_000_000  # of a sheet, or of text whose rows differ in length
MAX_STORE_CELLS = 100_000_000  # dates x series, in each field
MAX_COLUMN_COUNT = 60_000  # six fields for each series
MAX_LINE_LENGTH = 2_000_000
MAX_SERIES_COUNT = 10_000
MAX_NAME_LENGTH = 100
MAX_MEMBERSHIP_INTERVALS = 200_000  # of one index


def check_limit(count: int, limit: int, description: str) -> None:
    if count > limit:
        raise UserError(
            f"Too many {description}: {count:,}, and the limit is {limit:,}. "
            "Keep only the series, columns and years that you need."
        )
