"""A model's structure as text."""

from collections.abc import Sequence

from pymc_glvm.spec import symmetry
from pymc_glvm.spec.data import Respondents
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.terms import INTERCEPT


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def n_free_parameters(structure: Structure) -> int:
    """After the zeros that identify an exploratory model."""
    zeros = sum(len(s) * (len(s) - 1) // 2 for s in symmetry.rotatable_sets(structure))
    return structure.table.n_free - zeros


def describe(structure: Structure, data: Respondents | None) -> list[tuple[str, list[str]]]:
    """Headings, each with its lines."""
    size = "no data" if data is None else count(round(data.n_obs), "respondent")
    parameters = count(n_free_parameters(structure), "free parameter")
    totals = f"{count(len(structure.items), 'item')}, {parameters}"
    kind = "exploratory" if structure.exploratory else "confirmatory"
    about_factors = [_names(structure.factors)]
    if structure.n_factors > 1:
        about_factors[0] += " (uncorrelated)" if structure.exploratory else " (correlated)"
    if structure.latent:
        about_factors.append(f"regressed on {' + '.join(term.name for term in structure.latent)}")
    if structure.groups:
        levels = _names([str(level) for level in structure.groups.levels])
        about_factors.append(f"means and sds by {structure.groups.column}: {levels}")
    sections = [(f"Model: {size}, {totals}", []), (f"Factors, {kind}", about_factors)]

    blocks: dict[tuple[str, ...], list[str]] = {}
    for item in structure.items:
        lines = [repr(item.family)]
        for parameter, terms in item.predictors.items():
            right = " + ".join("1" if term == INTERCEPT else term.name for term in terms) or "0"
            link = item.family.links[parameter]
            is_bare = link == "identity" or (item.family.has_cuts and parameter == "mu")
            lines.append(f"{parameter if is_bare else f'{link}({parameter})'} ~ {right}")
        for name, (term, constant) in item.known.items():
            role = f"offset of {name}" if name in item.predictors else name
            lines.append(f"{role}: {f'{constant:g}' if term == INTERCEPT else term.name}")
        if item.categories:
            lines.append(f"categories: {' < '.join(map(str, item.categories))}")
        blocks.setdefault(tuple(lines), []).append(item.name)
    sections += [
        (f"{lines[0]}: {_names(names)}", list(lines[1:])) for lines, names in blocks.items()
    ]

    constraints = [f"{pattern} = {value}" for pattern, value in structure.fixed.items()]
    constraints += [f"equal: {', '.join(patterns)}" for patterns in structure.equal]
    return sections + ([("Constraints", constraints)] if constraints else [])


def model_text(structure: Structure, data: Respondents | None) -> str:
    sections = describe(structure, data)
    return "\n".join("\n  ".join([heading, *lines]) for heading, lines in sections)


def _names(names: Sequence[str]) -> str:
    if len(names) <= 10:
        return ", ".join(names)
    return f"{', '.join(names[:4])}, ..., {names[-1]} ({len(names)})"
