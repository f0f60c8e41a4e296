"""The public, printable description of a schedule."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.updates.base import UpdateKind

type Kind = Literal["exact", "augmented", "slice", "hamiltonian", "pymc"]

_HEADINGS = ("variables", "kind", "update")


@dataclass(frozen=True)
class Row:
    """One update of a plan.

    Attributes
    ----------
    variables : tuple of str
        The names of the variables that it changes.
    kind : {"exact", "augmented", "slice", "hamiltonian", "pymc"}
    update : str
        A description of the update.
    reason : str
        Why it is not an exact draw, or "".
    candidates : tuple of str
        The candidate sweeps to which it belongs, or () if it runs in every sweep.
    """

    variables: tuple[str, ...]
    kind: Kind
    update: str
    reason: str = ""
    candidates: tuple[str, ...] = ()

    @property
    def cells(self) -> tuple[str, str, str]:
        suffix = f" [{', '.join(self.candidates)}]" if self.candidates else ""
        return ", ".join(self.variables), self.kind, self.update + suffix


@dataclass(frozen=True, repr=False)
class Plan:
    """The update of each free variable, or the reason why it is left to PyMC.

    Attributes
    ----------
    rows : tuple of Row
        The updates, in the order in which they run.
    kinds : dict
        The kind of each free variable's main update. A variable that has an exact draw is "exact".
    sweeps : int
        The number of sweeps per draw of `pm.sample`, unless warm-up measures that another is needed.
    candidates : tuple of str
        The sweeps among which warm-up chooses, from the most promising on, or () if there is only one.
    """

    rows: tuple[Row, ...]
    kinds: dict[str, Kind]
    sweeps: int
    candidates: tuple[str, ...] = ()

    @classmethod
    def from_schedule(cls, schedule: Schedule, free_names: Sequence[str], sweeps: int) -> Plan:
        """Describe `schedule`. Each of `free_names` that it does not own gets the kind "pymc"."""
        rows, names = [], tuple(name.value for name in schedule.candidates) * (len(schedule.candidates) > 1)
        for index, update in enumerate(schedule.updates):
            members = tuple(name.value for name, subset in schedule.candidates.items() if index in subset)
            members, reason = members * (len(members) < len(names)), update.reason
            if update.collapsed:
                treatment = "whitened" if update.kind is UpdateKind.HAMILTONIAN else "integrated out"
                text = f"slice, with {', '.join(_get_names(update.variables))} {treatment}"
                rows.append(Row(_get_names(update.collapsed), "slice", text, reason, members))
                reason = ""
            rows.append(Row(_get_names(update.variables), cast(Kind, update.kind.value), update.text, reason, members))
        unassigned: dict[str, list[str]] = {}
        for name in free_names:
            if name not in schedule.owned:
                unassigned.setdefault(schedule.unassigned_reasons.get(name, "not given to this step"), []).append(name)
        rows += [Row(tuple(group), "pymc", "PyMC's own step", reason) for reason, group in unassigned.items()]
        kinds: dict[str, Kind] = dict.fromkeys(free_names, "exact")  # a variable of size 0 has no row

        def get_priority(row: Row) -> tuple[bool, bool, bool]:
            return row.kind == "exact", not row.candidates or names[0] in row.candidates, row.kind != "slice"

        for row in sorted(rows, key=get_priority):
            kinds |= {name: row.kind for name in row.variables if name in kinds}
        return cls(tuple(rows), kinds, sweeps, names)

    @classmethod
    def from_reasons(cls, free_names: Sequence[str], reasons: dict[str, str]) -> Plan:
        """Return the plan that leaves every variable to PyMC, with the reason for each name."""
        return cls.from_schedule(Schedule(FactorGraph({}, (), ()), (), (), reasons), free_names, 1)

    @property
    def _footer(self) -> str:
        choice = f"; warm-up chooses among [{', '.join(self.candidates)}]" if self.candidates else ""
        return f"{self.sweeps} sweep{'s' * (self.sweeps != 1)} for each draw{choice}"

    def __repr__(self) -> str:
        table = [(_HEADINGS, ""), *((row.cells, row.reason) for row in self.rows)]
        variables_width, kind_width = (min(40, max(len(cells[k]) for cells, _ in table)) for k in (0, 1))
        indent, lines = " " * (variables_width + kind_width + 4), []
        for (variables, kind, update), reason in table:
            lines.append(f"{variables:{variables_width}}  {kind:{kind_width}}  {update}")
            lines += (
                textwrap.wrap(f"({reason})", 120, initial_indent=indent, subsequent_indent=indent) if reason else []
            )
        return "\n".join([*lines, self._footer])

    def _repr_html_(self) -> str:
        def format_cells(tag: str, cells: Iterable[str]) -> str:
            return "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)

        body = "".join(f"<tr>{format_cells('td', (*row.cells, row.reason))}</tr>" for row in self.rows)
        head = f"<tr>{format_cells('th', (*_HEADINGS, 'why'))}</tr>"
        return f"<table><caption>{self._footer}</caption><thead>{head}</thead><tbody>{body}</tbody></table>"


def _get_names(variables: Iterable[StateVariable]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for variable in variables for name in variable.names or [variable.name]))
