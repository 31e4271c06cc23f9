"""The table of ratios, in Markdown so that it can go into the docs as printed."""

from harness import Result
from machine import dgemm_rate, read_rate

HEADERS = ["Job", "Peer", "Peer time", "blm time", "Ratio", "Target", "Of limit", "Verdict"]
# A job this close to the machine's limit has little left to gain, whatever its ratio.
NEAR_LIMIT = 0.75


def format_results(results: list[Result]) -> str:
    """A row for each job, then the machine's limit if any row refers to it."""
    rows = [HEADERS, *map(_row, results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    text = "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
    if any(result.work for result in results):
        text += (
            f"\n\nLimit: {read_rate() / 1e9:.1f} GB/s read from memory, "
            f"{dgemm_rate() / 1e9:.0f} GFLOP/s in dgemm."
        )
    return f"\n{text}\n"


def _row(result: Result) -> list[str]:
    share = result.work.least_seconds() / result.blm_seconds if result.work else None
    return [
        result.job.replace("|", r"\|"),
        result.peer,
        _duration(result.peer_seconds),
        _duration(result.blm_seconds),
        f"{result.ratio:.2f}×",
        "" if result.target is None else f"{result.target:.3g}×",
        "" if share is None else f"{share:.0%}",
        _verdict(result, share),
    ]


def _verdict(result: Result, share: float | None) -> str:
    if result.target is None:
        return ""
    if result.ratio >= result.target:
        return "met"
    return "near limit" if share is not None and share >= NEAR_LIMIT else "MISSED"


def _duration(seconds: float) -> str:
    rounded = float(f"{seconds:.3g}")
    if rounded < 1e-3:
        return f"{rounded * 1e6:.3g} µs"
    return f"{rounded * 1e3:.3g} ms" if rounded < 1 else f"{rounded:.3g} s"
