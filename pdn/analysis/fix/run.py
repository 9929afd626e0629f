"""Finds the cheapest change that passes, and confirms it with a full sign-off."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from pdn.analysis.common.inputs import Settings, open_design, open_specs
from pdn.analysis.corners.plan import Plan
from pdn.analysis.fix.capacitors import MoreCapacitors
from pdn.analysis.fix.firmware import (
    SETTINGS_BY_REMEDY,
    FirmwareSetting,
    Penalty,
    firmware_settings,
)
from pdn.analysis.fix.obstacles import what_limits
from pdn.analysis.fix.result import Fix, Option
from pdn.analysis.fix.trials import Change, Trials
from pdn.analysis.signoff.run import signoff
from pdn.analysis.solving.assessment import AVERAGED
from pdn.analysis.solving.mesh_error import resolving
from pdn.base.arrays import Floats
from pdn.base.errors import InputError, suggest
from pdn.base.files import HDF5, PICTURE, TABLE, TOML, check_outputs, replacing
from pdn.base.progress import progress, stage
from pdn.base.text import files_read
from pdn.base.units import format_quantity
from pdn.hardware.board import Board

REMEDIES = "capacitors", "firmware", *SETTINGS_BY_REMEDY
_COSTLY_ERROR = 0.02  # of the limit: a mesh error above this is worth a note
_WITHIN_REACH = 0.03  # of the limit: about the most by which a corrected trial is wrong
_USUAL_WORK = 5  # real solves, for the progress bar


@stage("Looking for a fix")
def fix(
    board: Board | str | Path,
    workload: Any,
    *,
    settings: Mapping[str, Any] | None = None,
    using: str = "capacitors",
    corners: Mapping[str, Settings] | str | Path = "standard",
    output: str | Path | None = None,
    save: str | Path | None = None,
    plot: str | Path | None = None,
) -> Fix:
    """Find the cheapest change that passes at every corner, and at every slower edge time.

    Parameters
    ----------
    board, workload, settings
        As for `signoff`.
    using
        "capacitors", which changes the board; or "ramp", "stagger", "floor", "cadence" or
        "activity", which change the workload; or "firmware" for the cheapest of those five.
    corners
        Where the change must hold: "standard", "nominal" alone, or as for `pdn.corners`.
    output
        Where to write the changed board or workload as TOML. Nothing is written without a pass.
    save, plot
        Where to write the whole result as HDF5, and the picture of cost against margin.

    Returns
    -------
    Fix
        The change, its cost and the confirming sign-off; or what stands in the way.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 1]  # seconds and amperes
    >>> found = pdn.fix("zhang-2014", step, corners="nominal")
    >>> found.verdict, found.remedy
    ('pass', 'capacitors')
    """
    if using not in REMEDIES:
        raise InputError(f"using: unknown {using!r}; {suggest(using, REMEDIES)}")
    design = open_design(board, workload, settings, several_rails=True)
    board, workload = design.board, design.workload
    with files_read() as read:
        plan = Plan.of(design.built, [workload], {}, corners, 0, {}, 0)
    outputs = (output, TOML), (save, HDF5 + TABLE), (plot, PICTURE)
    check_outputs(outputs, (*design.files, *read))
    if design.waveform.load.averaged:
        raise InputError(f"{workload.name}: no change can pass, because {AVERAGED}")
    firmware = firmware_settings(design.network, workload, design.waveform)
    hardware = (
        MoreCapacitors(board, design.waveform.load.may_pause) if using == "capacitors" else None
    )
    chosen = [setting for setting in firmware if using in ("firmware", setting.name)]
    if not hardware and not chosen:
        raise InputError(
            f"using: {using} does not apply here; a ramp needs an edge_time, a stagger needs that"
            " and clusters, a cadence needs tokens, a floor needs a load that moves, and a cap on"
            " matrix activity needs a model"
        )
    if output and workload.given and not hardware:
        raise InputError(f"{output}: a load from Python has no TOML; use the result's settings")

    with threadpool_limits(1, "blas"), progress("Trying changes", _USUAL_WORK) as advance:
        allowed: Sequence[MoreCapacitors | FirmwareSetting] = [hardware] if hardware else chosen
        # The mesh error of coarser meshes takes a solve on these anyway.
        trials = Trials(replace(plan, board=resolving(plan.board)[0]), advance)
        trials.refine(board, ())
        options = [] if trials.passes(()) else _search(board, trials, allowed)
        # A compensator that the board leaves to `bandwidth` could be designed afresh.
        tunable, retuned = design.built != board, False
        if hardware and tunable and options and not _best(options):
            afresh = trials.retuning(board)
            if _worth_retuning(afresh, hardware, _change(options[0])):
                found = _search(board, afresh, allowed)
                if retuned := bool(_best(found)):
                    trials, options = afresh, found
        best = _best(options)
        stuck = bool(options) and not best
        limits = what_limits(trials, _change(options[0]), hardware) if stuck else []
        if stuck and hardware and tunable:
            limits.append("Retuning the regulator for the added parts does not give a pass either.")
        if stuck and hardware and options[0].margin is not None:
            options += [_option(trials, k, k.roughly(trials.estimate(k))) for k in firmware]
            if (nearest := min(options, key=_rank)).passes:
                limits.append(f"Firmware could pass: run again with --using {nearest.remedy}.")

    changes = best.settings if best else {}
    if best and hardware and tunable:
        tuned = open_specs(board, workload, changes)[0].compensated() if retuned else design.built
        changes = changes | _compensator(tuned)
    run = None if stuck else signoff(board, workload, settings=changes)
    fixed = bool(run and run.verdict == "pass")
    notes = [*(run or design).notes, *(hardware.notes if hardware and options else ())]
    if best and run and run.mesh_error > _COSTLY_ERROR * trials.limit:
        notes.append(
            "the fix also has to cover the mesh error; a finer mesh may give a cheaper one"
        )
    if trials.slower_is_worse:
        notes.append("a slower edge is worse than the stated one, and a fix must pass there too")
    new_board, new_workload = open_specs(board, workload, changes)
    changed_spec = new_board if hardware else new_workload
    result = Fix(
        verdict=run.verdict if run else "fail",
        board=board.name,
        workload=workload.name,
        cost=(best.cost if best else 0.0) if fixed else None,
        remedy=best.remedy if best and fixed else None,
        settings=changes,
        retuned=retuned,
        corners={
            corner: _least(slack)
            for corner, slack in trials.by_corner(_change(best) if best else ()).items()
        },
        spec=changed_spec.to_toml() if fixed else None,
        before=_least(trials.check(())),
        signoff=run.summary() if run else None,
        options=tuple(options),
        limits=tuple(limits),
        trials=tuple(trial for remedy in allowed if options for trial in trials.record(remedy)),
        notes=tuple(notes),
        inputs=design.record(),
    )
    if output and result.spec:
        with replacing(output) as scratch:
            scratch.write_text(result.spec, encoding="utf-8")
    result.write(save, plot)
    return result


def _search(
    given: Board, trials: Trials, remedies: Sequence[MoreCapacitors | FirmwareSetting]
) -> list[Option]:
    """Search, and again on finer meshes than `given` if the nearest miss passes on those."""
    options = _options(trials, remedies)
    nearest = _change(options[0])
    if not _best(options) and trials.refine(given, nearest):
        if trials.passes(nearest):
            return _options(trials, remedies)
        remedy = next(remedy for remedy in remedies if remedy.name == options[0].remedy)
        options[0] = _option(trials, remedy, nearest)
    return options


def _worth_retuning(trials: Trials, hardware: MoreCapacitors, nearest: Change) -> bool:
    """Say whether a retuned loop comes near to passing, at the nearest miss or with every part."""
    margins = trials.estimate(hardware)
    best = max(margins(change).min() for change in (nearest, hardware.most))
    return bool(best > -_WITHIN_REACH * trials.limit or not trials.plan.board.stack)


def _best(options: Sequence[Option]) -> Option | None:
    return next((option for option in options if option.passes and option.exact), None)


def _change(option: Option) -> Change:
    return tuple(option.settings.items())


def _compensator(board: Board) -> dict[str, Any]:
    """Return the settings that pin compensators, so that the new capacitors do not retune them."""
    return {
        f"board.{own.key}regulator.compensator": fixed.model_dump(mode="json", exclude_none=True)
        for own in board.supplies
        if own.regulator and (fixed := own.regulator.compensator)
    }


def _options(trials: Trials, remedies: Sequence[MoreCapacitors | FirmwareSetting]) -> list[Option]:
    """Estimate every remedy, then make sure of them, cheapest first, until one passes."""
    pairs = [
        (_option(trials, r, r.cheapest(trials.estimate(r), trials.slopes)), r) for r in remedies
    ]
    options = [option for option, _ in sorted(pairs, key=lambda pair: _rank(pair[0]))]
    for place, option in enumerate(options):
        # The surrogate is not wrong by a tenth of the limit, but the first miss is checked anyway.
        if not place or (option.margin or -np.inf) > -trials.limit / 10:
            remedy = next(remedy for remedy in remedies if remedy.name == option.remedy)
            options[place] = _option(trials, remedy, trials.best(remedy))
            if options[place].passes:
                break
    return sorted(options, key=_rank)


def _rank(option: Option) -> tuple[bool, float]:
    return not option.passes, option.cost if option.passes else -(option.margin or -np.inf)


def _option(trials: Trials, remedy: MoreCapacitors | FirmwareSetting, change: Change) -> Option:
    margin, penalty = _least(trials.estimate(remedy)(change)), Penalty()
    if isinstance(remedy, FirmwareSetting):
        (key, unit), penalty = SETTINGS_BY_REMEDY[remedy.name], remedy.penalty(change)
        words = [f"{key} = {format_quantity(value, unit)}" for _, value in change]
    else:
        words = [
            f"{bank.key.removeprefix('board.')}: {bank.count} to {count} of {bank.sites} sites"
            for bank, count in remedy.grown(change)
        ]
    passes, exact = margin is not None and margin > 0, change in trials.real
    return Option(
        remedy.name,
        tuple(words),
        dict(change),
        passes,
        margin,
        exact,
        remedy.cost(change),
        *penalty,
    )


def _least(margins: Floats) -> float | None:
    return float(margins.min()) if np.isfinite(margins).all() else None
