import warnings

import pytest
from sklearn.utils import estimator_checks as checks

import eigencoder as ec
from support import NETWORKS

MODELS = [
    *(cls((16, 8), random_state=0) for cls in NETWORKS),
    ec.Autoencoder((4,), missing="ignore", epochs=5),
    ec.DeepRegressor((16, 8), loss="poisson", random_state=0),
    ec.PCA(),
    ec.PCA(1, whiten=True, standardize=True),
    ec.LinearAutoencoder(),
    ec.AnomalyDetector(),
    ec.AnomalyDetector(ec.PCA(1), contamination=0.1),
]


def expected_failures(model):
    if type(model) in NETWORKS:
        reason = (
            "a repeated row lands in other batches and draws its own noise; a weighted one cannot"
        )
    elif getattr(model, "n_components", 1) is None:
        reason = "n_components=None keeps one component per row of this wide data, repeats included"
    else:
        return {}
    failures = {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }
    if getattr(model, "loss", None) == "poisson":
        failures["check_regressor_multioutput"] = "it has negative targets, whatever the tags say"
    return failures


@pytest.mark.filterwarnings("ignore:.*calibration rows")
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_scikit_learn_checks(model):
    with warnings.catch_warnings(action="ignore"):
        results = checks.check_estimator(
            model, expected_failed_checks=expected_failures(model), on_fail=None
        )
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failures
    assert sum(r["status"] == "passed" for r in results) > 35


@pytest.mark.filterwarnings(
    "ignore:X does not have valid feature names", "ignore:X has feature names"
)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_feature_names_and_set_output(model):
    name = type(model).__name__
    checks.check_dataframe_column_names_consistency(name, model)
    if not hasattr(model, "transform"):
        return
    for check in (
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_set_output_transform_polars,
    ):
        check(name, model)
