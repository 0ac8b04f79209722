"""What the step methods for the factors share."""

from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np
from pymc.blocking import PointType, StatsType
from pymc.model import Model, modelcontext
from pymc.step_methods.compound import BlockedStep

from pymc_glvm.arrays import Floats, Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.modes import Modes
from pymc_glvm.spec.structure import Structure
from pymc_glvm.steps.binding import Binding


class Draws(NamedTuple):
    z: Floats
    """Factors by draws by respondents."""
    stats: dict[str, Floats]
    """Sampler statistics, by draw."""


class LatentStep(BlockedStep):
    """Updates every respondent's factors at once.

    `pm.sample` calls `step`, and Monte Carlo EM calls `draw`, on which `step` is built.
    """

    may_overshoot = True
    """Whether moves may pass the posterior's centre. That steadies the mean of the draws, but
    slows their spread, which is all that a control variate leaves."""

    def __init__(
        self,
        vars: Any = None,
        model: Model | None = None,
        *,
        rng: Seed = None,
        blocked: bool = True,
    ) -> None:
        self.binding = Binding(modelcontext(model), vars, type(self).__name__)
        self.vars = [self.binding.z]
        self.var_names = (self.binding.z.name,)
        self._prepare(self.binding.model.structure, rng)

    @classmethod
    def detached(cls, structure: Structure, rng: Seed = None) -> Self:
        """A step without a PyMC graph, for callers that hold the parameters themselves."""
        step = object.__new__(cls)
        step._prepare(structure, rng)
        return step

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # PyMC would rebuild the step from its variables, and a detached one has none.
        if hasattr(self, "binding"):
            return super().__reduce_ex__(protocol)
        return object.__new__, (type(self),), vars(self)

    def _prepare(self, structure: Structure, rng: Seed) -> None:
        if reason := self.obstacle(structure):
            raise ModelError(f"{type(self).__name__} cannot sample this model: {reason}")
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    @staticmethod
    def obstacle(structure: Structure) -> str | None:
        """Why the step does not suit a model, or None if it does."""
        return None

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune = True

    def adopt(self, geometry: Modes) -> None:
        """Use the caller's normal approximation of the posteriors, if the step needs one."""

    def draw(self, conditional: Conditional, state: Floats, schedule: Schedule) -> Draws:
        """Advance `state` (factors by respondents) in place, and return the kept draws."""
        raise NotImplementedError

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        self.binding.refresh()
        name = str(self.binding.z.name)
        state = np.array(point[name].T, dtype=float, order="C")
        draws = self.draw(self.binding.conditional(point), state, Schedule(0, 1))
        stats = {key: float(values[0]) for key, values in draws.stats.items()}
        z = np.ascontiguousarray(state.T)
        if self.binding.added is not None:
            z = np.where(self.binding.added.accepted(point, z, self.rng)[:, None], z, point[name])
        return {**point, name: z}, [stats]
