"""How much longer each step took on the larger job."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.tables import number, table

# Each step is timed once, so a little more than the job's growth, or any growth to a short time, may be chance.
_MARGIN = 1.25
_SHORT = 0.1  # Seconds.


@dataclass(frozen=True)
class Column:
    title: str
    unit: str
    jobs: tuple[int, int]
    seconds: dict[str, tuple[float, float]]  # By step.

    @property
    def growth(self) -> float:
        return self.jobs[1] / self.jobs[0]

    def outgrows(self, step: str) -> bool:
        usual, large = self.seconds[step]
        return large > max(_SHORT, usual * self.growth * _MARGIN)

    def cell(self, step: str) -> str:
        if step not in self.seconds:
            return ""
        usual, large = self.seconds[step]
        text = f"{number(large * 1000, 2)} ({number(large / usual, 2)}x)"
        return f"**{text}**" if self.outgrows(step) else text


def markdown(columns: Sequence[Column]) -> str:
    longest = sorted(columns, key=lambda column: -len(column.seconds))
    steps = dict.fromkeys(step for column in longest for step in column.seconds)
    jobs = ["The job", *(f"{each.jobs[1]:,} {each.unit} ({number(each.growth, 2)}x)" for each in columns)]
    rows = [[step, *(column.cell(step) for column in columns)] for step in steps]
    header = ["At the larger size, ms (growth from the usual size)", *(each.title for each in columns)]
    flagged = [f"{column.title}: {step}" for column in columns for step in column.seconds if column.outgrows(step)]
    verdict = f"Grows faster than its job: {'; '.join(flagged)}." if flagged else "Nothing grows faster than its job."
    return f"{table(header, [jobs, *rows])}\n\n{verdict}"
