"""What people use on mixed tables today."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

_MOST_CATEGORIES = 255  # that histogram gradient boosting takes


def text_columns(frame: Any) -> list[str]:
    return frame.select_dtypes(exclude=["number", "bool", "datetime"]).columns.tolist()


def for_trees(frame: Any) -> Any:
    """Dates as numbers, and text as categories, of which the rarest are merged."""
    frame = frame.copy()
    for name in frame.select_dtypes("datetime"):
        frame[name] = (frame[name] - frame[name].min()).dt.total_seconds()
    for name in text_columns(frame):
        common = frame[name].value_counts().index[: _MOST_CATEGORIES - 1]
        kept = frame[name].isin(common) | frame[name].isna()
        frame[name] = frame[name].where(kept, "(other)").astype("category")
    return frame


def boosting(classifies: bool, seed: int) -> Any:
    kind = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
    return kind(random_state=seed)


def linear(frame: Any, classifies: bool) -> Any:
    """On scaled numbers, flags for gaps and one-hot levels, with a cross-validated penalty."""
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), text_columns(frame)),
        remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
    )
    if not classifies:
        return make_pipeline(columns, RidgeCV(np.logspace(-2, 4, 13)))
    strengths = np.logspace(-3, 1, 5)
    model = LogisticRegressionCV(Cs=strengths, cv=3, scoring="neg_log_loss", max_iter=1000)
    return make_pipeline(columns, model)


def iterated_forest(frame: Any, seed: int, threads: int, rounds: int = 4) -> Any:
    """MissForest (Stekhoven and Bühlmann, 2012): a forest per column, on the latest fills."""
    typed, text = for_trees(frame), text_columns(frame)
    gaps = typed.isna()
    current = pd.DataFrame(
        {
            name: column.fillna(column.mode()[0]).cat.codes
            if name in text
            else column.astype(float).fillna(column.mean())
            for name, column in typed.items()
        }
    )
    for _ in range(rounds):
        for name in gaps.sum().loc[lambda counts: counts > 0].sort_values().index:
            forest = (
                RandomForestClassifier(n_jobs=threads, random_state=seed)
                if name in text
                else RandomForestRegressor(max_features=1 / 3, n_jobs=threads, random_state=seed)
            )
            others, gap = current.drop(columns=name).to_numpy(np.float32), gaps[name].to_numpy()
            forest.fit(others[~gap], current[name][~gap])
            current.loc[gap, name] = forest.predict(others[gap])
    return current.assign(**{name: typed[name].cat.categories[current[name]] for name in text})
