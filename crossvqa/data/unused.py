"""Names the files of a source that look like data and were not used."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from crossvqa.data.listing import Listing
from crossvqa.data.tables.table import NotATableError
from crossvqa.errors import InputError, list_some
from crossvqa.runtime.paths import Path

_SPREADSHEETS = r".*\.(xls|xlsb|ods|numbers)"
_REASONS = {
    r".*\.(zip|tar|tgz|gz|bz2|xz|zst|7z|rar)": "an archive, which must be unpacked",
    r".*\.(dcm|dicom|nii|svg|pdf|jp2|jxl|ppm|pgm|psd|dng|cr2|nef|exr)": (
        "not a kind of image that is read; convert it to PNG"
    ),
    r".*\.(pkl|pickle|p|h5|hdf5|npy|npz|mat|db|sqlite|xml|orc|avro|tfrecord[-\w]*)": (
        "not a format that is read; write its records as CSV, JSON or Parquet"
    ),
    r".*(question|answer|qa|caption|annot|label|train|val|test).*\.txt": (
        "a .txt file is read only if it is named as the path"
    ),
}
_MOST_NAMED = 20

_log = logging.getLogger(__name__)


def pass_over_the_rest(listing: Listing) -> None:
    """For the files that no reader took."""
    for file in listing.files(_SPREADSHEETS):
        listing.passed_over.append(NotATableError(file, "save this spreadsheet as XLSX or CSV"))
    for pattern, reason in _REASONS.items():
        for file in listing.files(pattern):
            listing.pass_over(file, reason)


def report(passed_over: Sequence[NotATableError], has_text: bool, named: Sequence[Path]) -> None:
    """A source that has a table and no text was surely meant to be read otherwise."""
    tables = [one for one in passed_over if one.has_records and not has_text]
    by_reason = defaultdict(list)
    for one in passed_over:
        if one not in tables[:1]:
            by_reason[one.reason].append(one.where)
    for reason, files in by_reason.items():
        _log.warning("Did not use %s: %s", list_some(files, _MOST_NAMED), reason)
    if tables:
        advice = ". If it holds no questions, move it away, or name only the images' folder"
        is_named = any(tables[0].where.startswith(str(path)) for path in named if not path.is_dir())
        raise InputError(f"{tables[0]}{advice * (not is_named)}")
