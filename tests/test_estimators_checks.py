"""scikit-learn's own checks, with no expected failures."""

from sklearn.utils import estimator_checks

from ridgesolve.estimators import ElasticNet, Lasso, LassoCV, Ridge, RidgeCV

ESTIMATORS = [Ridge(), Ridge(solver="svd"), RidgeCV(), Lasso(), ElasticNet(), LassoCV(alphas=8)]


@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_check_estimator(estimator, check):
    check(estimator)


def test_column_names_are_checked_as_scikit_learn_checks_them():
    for estimator in ESTIMATORS:
        name = type(estimator).__name__
        estimator_checks.check_dataframe_column_names_consistency(name, estimator)
