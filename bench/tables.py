"""Defaults on raw mixed tables: fills against an iterated forest, predictions against boosting."""

import json
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold
from threadpoolctl import threadpool_limits

import eigencoder as ec
from harness import start
from mixed_data import TUNING, UNSEEN, Task
from mixed_peers import boosting, for_trees, iterated_forest, linear, text_columns

REMOVED, FOLDS = 0.2, 3
# A forest per column takes minutes beyond these.
MOST_ROWS_TO_FILL, MOST_LEVELS_TO_FILL = 4000, 254
Figures = list[float]


def remembered(folder: Path | None, name: str, measure: Callable[[], Figures]) -> Figures:
    if folder is None:
        return measure()
    if not (path := folder / f"{name}.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
    return list(json.loads(path.read_text()))


def with_gaps(task: Task, seed: int) -> tuple[Any, Any]:
    """The table with its target, as it is and with cells removed."""
    X, y = task.load()
    whole = X.assign(**{task.target: y})
    whole = whole.sample(min(len(whole), MOST_ROWS_TO_FILL), random_state=0, ignore_index=True)
    crowded = [name for name in text_columns(whole) if whole[name].nunique() > MOST_LEVELS_TO_FILL]
    whole = whole.drop(columns=crowded)
    return whole, whole.mask(np.random.default_rng(seed).random(whole.shape) < REMOVED)


def fill_errors(whole: Any, holed: Any, filled: Any) -> Figures:
    """The numbers' root mean square error in standard deviations, and the share of wrong levels."""
    squares, wrong, text = [], [], text_columns(whole)
    for name, truth in whole.items():
        fills, removed = filled[name], holed[name].isna() & truth.notna()
        if name in text:
            wrong += (fills[removed].astype(object) != truth[removed].astype(object)).tolist()
            continue
        if truth.dtype.kind == "M":
            # The peer's dates are seconds from the first one that it saw.
            truth, fills = (
                (own - holed[name].min()).dt.total_seconds() if own.dtype.kind == "M" else own
                for own in (truth, fills)
            )
        if spread := truth.astype(float).std():
            errors = (fills.astype(float) - truth.astype(float))[removed] / spread
            squares += (errors**2).tolist()
    return [float(np.mean(squares) ** 0.5), float(np.mean(wrong))]


def impossible_fills(holed: Any, filled: Any) -> int:
    """Gaps that are left, new levels, fractions among whole numbers, and signs that never occur."""
    count, text = int(filled.isna().sum().sum()), text_columns(holed)
    for name, column in holed.items():
        seen, fills = column.dropna(), filled[name][column.isna()]
        if name in text:
            count += (~fills.isin(seen)).sum()
        elif seen.dtype.kind != "M":
            count += (fills % 1 != 0).sum() * (seen % 1 == 0).all()
            count += (fills < 0).sum() * (seen >= 0).all()
    return int(count)


def filling(task: Task, seed: int, fill: Callable[[Any], Any], checked: bool = False) -> Figures:
    """The errors and seconds; then the impossible fills, or the numbers' error once rounded."""
    whole, holed = with_gaps(task, seed)
    begin = time.perf_counter()
    filled = fill(holed)
    seconds = time.perf_counter() - begin
    if checked:
        return [*fill_errors(whole, holed, filled), seconds, impossible_fills(holed, filled)]
    numbers = holed.select_dtypes("number")
    rounded = filled.round({name: 0 for name in numbers if not (numbers[name] % 1).any()})
    return [*fill_errors(whole, holed, filled), seconds, fill_errors(whole, holed, rounded)[0]]


def compare_fills(task: Task, seed: int, options: Any) -> Figures:
    model = ec.Autoencoder(random_state=seed, n_threads=options.threads, backend=options.backend)
    ours = filling(task, seed, lambda frame: model.fit(frame).impute(frame), checked=True)
    forest = partial(iterated_forest, seed=seed, threads=options.threads)
    name = f"forest-{task.item}-{seed}-{options.threads}"
    theirs = remembered(options.cache, name, partial(filling, task, seed, forest))
    numbers, levels, seconds = ([ours[i], theirs[i], ours[i] / theirs[i]] for i in range(3))
    return [*numbers, ours[0] / theirs[3], *levels, *seconds, ours[3]]


def cross_validated(X: Any, y: Any, model: Any, classifies: bool, seed: int) -> Figures:
    """The mean AUC (of each class against the rest) or R², and the seconds for a fold."""
    folds = (StratifiedKFold if classifies else KFold)(FOLDS, shuffle=True, random_state=seed)
    scores, begin = [], time.perf_counter()
    for train, test in folds.split(X, y):
        model.fit(X.iloc[train], y[train])
        if classifies:
            shares = model.predict_proba(X.iloc[test])
            shares = shares[:, 1] if shares.shape[1] == 2 else shares
            scores.append(roc_auc_score(y[test], shares, multi_class="ovr"))
        else:
            scores.append(r2_score(y[test], model.predict(X.iloc[test])))
    return [float(np.mean(scores)), (time.perf_counter() - begin) / FOLDS]


def compare_predictions(task: Task, seed: int, options: Any) -> Figures:
    X, y = task.load()
    X, y, classifies = X[y.notna()], y.dropna().to_numpy(), y.dtype.kind not in "if"
    kind = ec.DeepClassifier if classifies else ec.DeepRegressor
    model = kind(random_state=seed, n_threads=options.threads, backend=options.backend)
    ours, typed = cross_validated(X, y, model, classifies, seed), for_trees(X)
    trees, line = (
        remembered(
            options.cache,
            f"{name}-{task.item}-{seed}-{options.threads}",
            partial(cross_validated, typed, y, peer, classifies, seed),
        )
        for name, peer in (
            ("boosting", boosting(classifies, seed)),
            ("linear", linear(typed, classifies)),
        )
    )
    return [ours[0], trees[0], ours[0] - trees[0], line[0], ours[1], trees[1]]


COMPARISONS = {
    "fills": (
        compare_fills,
        "numbers forest ratio rounded levels forest ratio seconds forest ratio impossible",
    ),
    "predictions": (compare_predictions, "ours boosting lead linear seconds boosting"),
}


def add_options(parser: Any) -> None:
    parser.add_argument("comparison", choices=COMPARISONS)
    parser.add_argument("--tables", choices=("tuning", "unseen"), default="tuning")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--threads", type=int, default=1, help="for both sides")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' figures")


def show(label: str, figures: Any) -> None:
    print(f"{label:24}" + "".join(f"{value:11.4f}" for value in figures), flush=True)


def main() -> None:
    options = start(__doc__ + " --only takes names with commas between them.", add_options)
    compare, titles = COMPARISONS[options.comparison]
    threadpool_limits(options.threads)
    warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")
    print(f"\n{'table, seed':24}" + "".join(f"{title:>11}" for title in titles.split()))
    rows = []
    for task in TUNING if options.tables == "tuning" else UNSEEN:
        if any(part in task.item for part in options.only.split(",")):
            for seed in options.seeds:
                rows.append(compare(task, seed, options))
                show(f"{task.item}, {seed}", rows[-1])
    show("mean", np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
