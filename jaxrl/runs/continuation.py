"""What a run takes from the result that it extends, and keeps so that it can be extended too."""

import warnings

import jax
import numpy as np

from jaxrl.core import trees
from jaxrl.core.errors import Damaged, JaxrlError, notify
from jaxrl.core.settings import Scheduled
from jaxrl.execution import programs
from jaxrl.execution.memory import show_bytes
from jaxrl.execution.tiles import rows_of
from jaxrl.execution.waves import Arrays, to_named_arrays
from jaxrl.policies.policy import present
from jaxrl.runs import extension
from jaxrl.runs.groups import Group
from jaxrl.runs.job import Job
from jaxrl.runs.result import Result, load
from jaxrl.runs.storage import files, migrations
from jaxrl.runs.storage.final_states import FinalStates
from jaxrl.runs.storage.folder import Folder
from jaxrl.training.points import hyperparameters


class Continuation:
    """Each method's `index` is a place in `job.to_train`."""

    def __init__(self, job: Job, folder: Folder | None) -> None:
        """Raise, before anything is changed, if the job extends a run that cannot be extended."""
        self._job = job
        self._kept: FinalStates | None = None
        self.shorter: Result | None = None
        self._resumed: FinalStates | None = None
        if folder is None or not (history := job.provenance["extended_from"]):
            return
        if (path := folder.finished_run(history[-1])) is None:
            reason = (
                f"Repeat its own call first. {extension.TO_ABANDON}"
                if job.extends
                else f"{files.EARLIER}/ has lost it."
            )
            raise JaxrlError(
                f"extend needs the finished result of the run in {folder.path}. {reason}"
            )
        self.shorter = load(path, job.networks)
        if history[-1]["total_steps"] == job.config["total_steps"]:
            for stack in (*self.shorter.stacks, *self.shorter.best_stacks):
                present(stack.policies)
            if isinstance(self.shorter.metrics, files.Incomplete):
                raise Damaged(self.shorter.metrics.reason)
            return
        self._resumed = FinalStates(folder.path, history[-1]["total_steps"])
        fields = hyperparameters(job.groups[0].loop.algo)
        for name in (n for n in fields if isinstance(fields[n], Scheduled) and job.extends):
            notify(f"The schedule for {name} goes on from the step that it had reached.")
        for index, group in enumerate(job.to_train[: len(job.groups)] if job.extends else []):
            self._resumed.check(index, group.agent_ids)
            self._grown(index, group, slice(1))

    def start_keeping(self, folder: Folder, result_bytes: int) -> None:
        """Decide whether this run keeps its final states, and say so if it does not."""
        size, wanted = self._job.state_bytes, self._job.options.keep_state
        needs = (
            f"More steps with extend would need {show_bytes(size)} of optimiser state and replay"
        )
        self._kept = FinalStates(folder.path, self._job.config["total_steps"])
        if wanted is None and not self._job.keeps_state:
            notify(f"{needs}, which is kept only with --keep-state (keep_state=True in Python).")
        elif wanted is None and size + result_bytes > folder.free_bytes:
            notify(f"{needs}. The disk has no room for that.")
        elif wanted is not False:
            return folder.check_room(result_bytes + (size if wanted else 0))
        self._kept = None

    @property
    def keeps_state(self) -> bool:
        return self._kept is not None

    def keep(self, index: int, agents: slice, tiles: Arrays) -> None:
        """Store a finished wave. A failure loses only the chance of more steps."""
        assert self._kept
        ids = self._job.to_train[index].agent_ids[agents]
        states = {
            n: x.reshape(-1, *x.shape[2:])[: len(ids)] for n, x in tiles.items() if x.ndim > 1
        }
        try:
            self._kept.write(index % len(self._job.groups), ids, states)
        except JaxrlError as error:
            warnings.warn(f"{error} So this run cannot gain steps later.", stacklevel=1)
            self._kept.clear()
            self._kept = None

    def first_block(self, index: int) -> int:
        """Return the block at which a group takes up from the shorter run. 0 if it starts anew."""
        resumes = self._resumed is not None and index < len(self._job.groups)
        return int(self._job.to_train[index].loop.schedule.stage_blocks[-2]) if resumes else 0

    def tiles(self, index: int, agents: slice, width: int) -> Arrays:
        """Return some agents' states from the shorter run, as a checkpoint would hold them."""
        states = self._grown(index, self._job.to_train[index], agents)
        rows = rows_of(agents.stop - agents.start, width)
        return trees.take(states, rows) | {
            "blocks_done": np.full(len(rows), self.first_block(index))
        }

    def _grown(self, index: int, group: Group, agents: slice) -> Arrays:
        assert self._resumed
        traced = programs.trace(group.loop, trees.take(group.configs, 0), self._job.scoring)
        like = jax.eval_shape(trees.key_data, traced.state)
        stored = self._resumed.read(index, group.agent_ids[agents])
        return extension.grown(migrations.renamed(stored, to_named_arrays("states", like)), like)
