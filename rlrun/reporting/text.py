"""Numbers, tables and users' text, as terminals and spreadsheets should show them."""


def rounded(value: float, digits: int = 3) -> str:
    near = float(f"{value:.{digits}g}")
    return f"{near:.0f}" if 1e3 <= abs(near) < 1e9 and near.is_integer() else f"{near:.{digits}g}"


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def printable(text: str) -> str:
    """Spell out line breaks, control characters and the bytes of a path that are not UTF-8."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def as_text(cell: str) -> str:
    """Escape a cell that a spreadsheet would take for a formula."""
    return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell
