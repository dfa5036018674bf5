"""What the text of a cell means."""

import polars as pl

_MISSING = (
    r"(?i)^(|\?+|-+|–|—|\.|n/?a|n\.a\.?|<na>|nan|nat|null|\\n"  # noqa: RUF001
    r"|#(n/a|div/0!|value!|ref!|num!|null!|name\?))$"
)
_FORMULA = r"[\t\r]|\s*[=+@-]\s*\S"  # How a cell begins that a spreadsheet would run.
_DAY = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d{4}-\d\d"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_SPELLED = rf"(\w+,? )?(\d\d?\.?[ -])?{_MONTH}[ -](\d\d?(st|nd|rd|th)?,? )?(\d\d|\d{{4}})"
_TIME = r"\d\d?:\d\d.{0,22}"
_DATE = rf"(?i)^(({_DAY}|{_SPELLED})(,?[ T]{_TIME})?|{_TIME})$"

OTHER_MARK = {".": ",", ",": "."}


def tidy(cells: pl.Series) -> pl.Series:
    """Text without the differences that the eye does not see, and with "" for an empty cell."""
    text = cells.cast(pl.String).fill_null("").str.normalize("NFC")
    text = text.str.replace_all(r"[\s\x00\u200b\ufeff]+", " ").str.strip_chars()
    return text.str.replace(rf"^'({_FORMULA})", "${1}")


def is_missing(text: pl.Series) -> pl.Series:
    return text.str.contains(_MISSING)


def is_date(text: pl.Series) -> pl.Series:
    return text.str.contains(_DATE)


def numbers(cells: pl.Series, mark: str = ".") -> pl.Series:
    """The finite number in each cell, or null. `mark` is the decimal one."""
    if cells.dtype.is_numeric() or cells.dtype.is_temporal():
        return _finite((_days(cells) if cells.dtype.is_temporal() else cells).cast(pl.Float64))
    cells = cells.cast(pl.String)
    plain = cells.str.replace(".", "?", literal=True) if mark == "," else cells
    plain = plain.str.replace(",", ".", literal=True) if mark == "," else plain
    values = plain.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        rest = cells.filter(values.is_null()).drop_nulls().unique()
        found = _dressed(rest, mark)
        values = values.fill_null(cells.replace_strict(rest, found, default=None))
    return _finite(values)


def inert(cells: pl.Expr) -> pl.Expr:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    is_signed = cells.str.contains(r"^ *[+-][$€£¥]?[\d.,'\s]*([eE][+-]?\d+)? ?[%$€£¥]? *$")
    runs = cells.str.contains(f"^({_FORMULA})") & ~is_signed
    return pl.when(runs).then("'" + cells).otherwise(cells)


def _dressed(cells: pl.Series, mark: str) -> pl.Series:
    """Numbers with spaces, thousands separators, a currency or percent sign, or (brackets)."""
    text = cells.str.normalize("NFKC").str.replace("\u2212", "-").str.strip_chars()
    text = text.str.replace(r"^\((.*)\)$", "-${1}").str.replace(r" ?[%$€£¥₹]$", "")
    text = text.str.replace(r"^([+-]?)[$€£¥₹] ?", "${1}")
    group = f"[{OTHER_MARK[mark]} '\u2019]"
    whole = rf"([1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}|\d*)"
    is_valid = text.str.contains(rf"^[+-]?{whole}([{mark}]\d*)?([eE][+-]?\d+)?$")
    plain = text.str.replace_all(group, "").str.replace(mark, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~is_valid, None)


def _days(times: pl.Series) -> pl.Series:
    """A duration's days, or those since 1970 or since midnight."""
    if times.dtype in (pl.Duration, pl.Time):
        return times.cast(pl.Duration("us")).to_physical() / 86_400e6
    return times.dt.epoch("us") / 86_400e6


def _finite(values: pl.Series) -> pl.Series:
    is_bad = ~values.is_finite().fill_null(True)
    return values.set(is_bad, None) if is_bad.any() else values
