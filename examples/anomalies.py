"""Find a few malignant tumours among benign ones, without labels, and see why one stands out."""

import matplotlib.pyplot as plt
import pandas as pd
from data import options
from sklearn.datasets import load_breast_cancer

from eigencoder import PCA, AnomalyDetector, plot

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
table = pd.concat([X[y == 1], X[y == 0][:15]], ignore_index=True)
detector = AnomalyDetector(random_state=0).fit(table)
flags = detector.predict(table) == -1
print(f"flagged {flags[-15:].mean():.0%} of malignant and {flags[:-15].mean():.0%} of benign rows")

figure, axes = plt.subplots(2, 2, figsize=(12, 8), layout="constrained")
plot.anomaly_scores(detector, table, ax=axes[0, 0])
plot.explanation(detector, table, detector.score_samples(table).argmin(), ax=axes[0, 1])
pca = PCA(10, standardize=True).fit(table)
plot.scree(pca, ax=axes[1, 0])
plot.biplot(
    pca, table, ["flagged" if flag else "normal" for flag in flags], arrows=4, ax=axes[1, 1]
)
figure.savefig(options.output / "anomalies.png", dpi=80)
