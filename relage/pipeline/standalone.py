"""A stage whose task and DataModule run under the user's Trainer, with all four splits."""

from pathlib import Path

from relage.cache.stage import StageCache
from relage.constants import SPLITS
from relage.pipeline.baseline import list_phases, make_bar_stage, train_baseline
from relage.pipeline.refinement import make_dar_stage, prepare_refinement
from relage.pipeline.setup import set_up_training
from relage.pipeline.stages.fit import FitStage
from relage.reporting.wandb_tracker import Tracker
from relage.runs.layout import LOGS
from relage.settings.job import TrainSettings


def make_standalone_stage(settings: TrainSettings, cache: StageCache, is_dar: bool) -> FitStage:
    """Return the BAR's last phase, or the first DAR round, of the first fold.

    The BAR trains on the whole training split. A DAR needs a baseline, which is trained here
    unless the cache has it.
    """
    setup = set_up_training(settings, cache, Path(LOGS).absolute())
    split_names = [name for name in SPLITS if name in setup.folds[0].splits]
    context = setup.make_fold_context(0, Tracker(), split_names, cross_fits=is_dar)
    if not is_dar:
        return make_bar_stage(context, 0, list_phases(settings)[-1], setup.initial.members[0])
    # With the same inputs as `relage train`, so that both use the same cache entries.
    training_context = setup.make_fold_context(0, Tracker())
    baseline = train_baseline(training_context)
    refinement = prepare_refinement(training_context, baseline, context.query_splits)
    return make_dar_stage(context, refinement, baseline, refinement.initial_weights)
