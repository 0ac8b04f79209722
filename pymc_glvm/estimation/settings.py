"""The options of Monte Carlo EM."""

from dataclasses import dataclass
from typing import Any

from pymc_glvm.errors import ModelError, whole_number
from pymc_glvm.estimation.regression import Averaged, is_regression
from pymc_glvm.spec.structure import Structure
from pymc_glvm.steps import LatentLangevin, MengSchillingGibbs
from pymc_glvm.steps.base import LatentStep

_STEPS = {"gibbs": MengSchillingGibbs, "langevin": LatentLangevin}


@dataclass(frozen=True)
class Settings:
    step: type[LatentStep]
    draws: int | None
    burn: int
    thin: int
    max_iter: int
    accelerate: bool
    averaged: Averaged | None

    @classmethod
    def resolve(
        cls,
        structure: Structure,
        *,
        step: Any = None,
        draws: int | None = None,
        burn: int | None = None,
        thin: int | None = None,
        max_iter: int | None = None,
        accelerate: bool | None = None,
        rao_blackwell: Any = None,
    ) -> Settings:
        """A user's choices, checked, with the defaults for this model in place of None."""
        if step is None:
            step = LatentLangevin if MengSchillingGibbs.obstacle(structure) else MengSchillingGibbs
        step = type(step) if isinstance(step, LatentStep) else _STEPS.get(str(step), step)
        if not (isinstance(step, type) and issubclass(step, LatentStep)):
            raise ModelError(
                "step must be MengSchillingGibbs or LatentLangevin ('gibbs' or 'langevin' will "
                f"do), not {step!r}."
            )
        step.detached(structure)
        forms: dict[Any, Averaged] = {None: "responses", True: "responses", False: "nothing"}
        forms |= {"responses": "responses", "factors": "factors"}
        if rao_blackwell not in forms:
            raise ModelError(
                f"rao_blackwell must be 'responses', 'factors' or False, not {rao_blackwell!r}."
            )
        closed_form = issubclass(step, MengSchillingGibbs) and is_regression(structure)
        if not closed_form and forms[rao_blackwell] != "responses":
            raise ModelError(
                f"rao_blackwell={rao_blackwell!r} needs the Gibbs step and binary probit items "
                "without covariates. Leave it out."
            )
        return cls(
            step,
            None if draws is None else whole_number("draws", draws),
            whole_number("burn", burn or 0, least=0),
            whole_number("thin", 1 if thin is None else thin),
            max_iter or (400 if draws is None and accelerate is not False else 5000),
            accelerate is not False,
            forms[rao_blackwell] if closed_form else None,
        )
